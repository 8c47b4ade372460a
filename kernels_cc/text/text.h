// How PrintIdentity writes and hashes values. The op links this code; Python calls it through ctypes.
//
// Users keep these lines and hashes, so the output is fixed for ever. It does not depend on the locale, on
// the C++ library, or on whether the calling thread flushes denormals, as TensorFlow's threads do.
// `data` needs no alignment.

#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// `type` is a number of TensorFlow's DataType; see values.h. Gives 0 for a type that is not supported.
size_t tfnb_format_capacity(int type, size_t count);

// Writes each value and a space to `out`, which holds `tfnb_format_capacity` bytes. Gives the length.
size_t tfnb_format(int type, const void* data, size_t count, char* out);

// The widest instruction set that this processor runs: 0 is portable, 1 is AVX2 and 2 is AVX-512.
int tfnb_hash_widest_path();

// The hash is the same on every `path` up to `tfnb_hash_widest_path`.
uint64_t tfnb_hash(int type, const void* data, size_t count, int path);
}
