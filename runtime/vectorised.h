#pragma once

// Compiles a function, and all that it calls, once for each instruction set. The loader picks one for the CPU.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LOCKSTEP_VECTORISED __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#elif defined(__x86_64__) && defined(__clang__)
#define LOCKSTEP_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LOCKSTEP_VECTORISED __attribute__((flatten))
#endif
