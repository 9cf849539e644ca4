# Many tests expect a job to fail, and a report could hide behind that. So reports go to files, and a last test fails
# if there are any.

set(reports ${PROJECT_BINARY_DIR}/sanitizer-reports)
set(common log_path=${reports}/report:exitcode=99)
list(APPEND environment
  # The tests of full disks preload a library. GCC 12's leak check can crash on the thread-local storage of a plugin.
  ASAN_OPTIONS=${common}:verify_asan_link_order=0:detect_stack_use_after_return=1:intercept_tls_get_addr=0
  LSAN_OPTIONS=${common}:print_suppressions=0:suppressions=${CMAKE_CURRENT_LIST_DIR}/leaks.txt
  UBSAN_OPTIONS=${common}:print_stacktrace=1
  TSAN_OPTIONS=${common}:suppressions=${CMAKE_CURRENT_LIST_DIR}/races.txt)
# ThreadSanitizer cannot see OpenMP's barriers, and would report races within LibTorch's kernels.
if(LOCKSTEP_SANITIZE MATCHES thread)
  list(APPEND environment OMP_THREAD_LIMIT=1)
endif()
target_sources(lockstep PRIVATE ${CMAKE_CURRENT_LIST_DIR}/keep_plugins_loaded.cpp)

function(fail_on_sanitizer_reports)
  get_property(tests DIRECTORY PROPERTY TESTS)
  set_tests_properties(${tests} PROPERTIES FIXTURES_REQUIRED reports)
  add_test(NAME sanitizers.clear COMMAND sh -c [[rm -rf "$0" && mkdir "$0"]] ${reports})
  add_test(NAME sanitizers.no-reports COMMAND sh -c [[! grep -r -h -m 60 . "$0"]] ${reports})
  set_tests_properties(sanitizers.clear PROPERTIES FIXTURES_SETUP reports)
  set_tests_properties(sanitizers.no-reports PROPERTIES FIXTURES_CLEANUP reports)
endfunction()
