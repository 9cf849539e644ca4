// Open MPI unloads its plugins before leaks are counted, and what has no name by then cannot be suppressed.
extern "C" int dlclose(void* /*handle*/) { return 0; }
