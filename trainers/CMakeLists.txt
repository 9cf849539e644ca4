lockstep_layer(PRECOMPILE tensor SOURCES
  metrics.cpp
  optimizer.cpp
  precision.cpp
  recompute.cpp
  sync_batch_norm.cpp
  task.cpp
  trainer.cpp
  detail/aten_rule.cpp
  detail/average.cpp
  detail/batch_dependent_writes.cpp
  detail/blame.cpp
  detail/buffer_sync.cpp
  detail/cpu_kernels.cpp
  detail/cpu_rule.cpp
  detail/device_clock.cpp
  detail/device_verdict.cpp
  detail/earlier_run.cpp
  detail/evaluation_mode.cpp
  detail/evaluator.cpp
  detail/early_stopping.cpp
  detail/exact_sum.cpp
  detail/fit.cpp
  detail/flat_weights.cpp
  detail/gradient_buckets.cpp
  detail/gradient_placement.cpp
  detail/introduction.cpp
  detail/layout.cpp
  detail/ledger.cpp
  detail/loss_scale.cpp
  detail/optimizer_checks.cpp
  detail/ordered_sum.cpp
  detail/outcome.cpp
  detail/overlay.cpp
  detail/parallel.cpp
  detail/products.cpp
  detail/progress.cpp
  detail/rates.cpp
  detail/reporter.cpp
  detail/rule.cpp
  detail/running_statistics.cpp
  detail/selection.cpp
  detail/stopwatch.cpp
  detail/thin_products.cpp
  detail/torch_rule.cpp
  detail/trainer_checks.cpp
  detail/saved_settings.cpp
  detail/weight_casts.cpp
  metrics/classification.cpp
  metrics/ranking.cpp
  metrics/regression.cpp)
lockstep_vectorise(detail/cpu_kernels.cpp detail/thin_products.cpp)
# ThreadSanitizer cannot see OpenMP's barriers. Without the flag the loop is serial.
if(NOT LOCKSTEP_SANITIZE MATCHES thread)
  set_source_files_properties(detail/parallel.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
endif()
target_link_libraries(lockstep_trainers PUBLIC lockstep_io PRIVATE ${OpenMP_CXX_LIB_NAMES})
