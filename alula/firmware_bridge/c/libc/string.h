/* The only part of libc that MAVLink's headers use. zig's compiler runtime defines both. */
#include <stddef.h>

#define memcpy __builtin_memcpy
#define memset __builtin_memset
