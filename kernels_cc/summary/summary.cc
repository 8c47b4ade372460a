// The C interface, which tfnb/stats/compiled.py calls through ctypes.
//
// A function takes a tensor and the instruction set to read it with, and adds to or fills the caller's
// output. It returns false if it has no answer, and then NumPy is asked. The library keeps no state.
#include <cfenv>
#include <new>

#include "summary/passes.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tfnb::summary {
namespace {

// In the order of `PATHS` in tfnb/stats/compiled.py.
enum Path : int { kBestPath = -1, kPortablePath, kAvx2Path, kAvx512Path };

Path WidestPath() {
#ifdef __x86_64__
  // No processor has AVX2 and FMA but lacks F16C, which older compilers can't ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return kPortablePath;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? kAvx512Path : kAvx2Path;
#else
  return kPortablePath;
#endif
}

const Loops& LoopsFor(Path path, int64_t size) {
  // Wide vectors take microseconds to wake and lower some processors' clocks: no bargain for a few values.
  if (path == kBestPath) path = size <= 256 ? kPortablePath : WidestPath();
#ifdef __x86_64__
  if (path != kPortablePath) return path == kAvx2Path ? kAvx2 : kAvx512;
#endif
  return kPortable;
}

// TensorFlow's threads flush denormals to zero. This turns that off for a while; new threads inherit it.
class StandardArithmetic {
 public:
#ifdef __x86_64__  // The same as below, but without the x87 state, which is slow to save.
  StandardArithmetic() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK); }
  ~StandardArithmetic() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#else
  StandardArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~StandardArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

// Not inlined, so that the compiler can't move arithmetic across the change of mode.
template <class Pass>
[[gnu::noinline]] bool Dispatch(const Tensor& tensor, Path path, const Pass& pass) {
  const Loops& loops = LoopsFor(path, tensor.size);
  return tensor.type <= kFloat32 ? pass(Reader<float>{tensor, loops.floats})
                                 : pass(Reader<double>{tensor, loops.doubles});
}

template <class Pass>
bool Run(const Tensor& tensor, Path path, const Pass& pass) {
  const StandardArithmetic arithmetic;
  try {
    return Dispatch(tensor, path, pass);
  } catch (const std::bad_alloc&) {
    return false;
  }
}

struct Statistics {
  double min, max, mean, std;
  int64_t zeros, nan, posinf, neginf, first_nonfinite;
};

// False if sums in double can't be trusted: the squares overflow or underflow, or rounding 64-bit integers
// has eaten into their spread. That is rare enough to leave to the slower, rescaling code in Python.
bool Conclude(const Moments& moments, const Tensor& tensor, Statistics* out) {
  const int64_t count = moments.finite, nan = tensor.size - count - moments.posinf - moments.neginf;
  *out = {NAN, NAN, NAN, NAN, moments.zeros, nan, moments.posinf, moments.neginf, moments.first_nonfinite};
  if (count == 0) return true;
  const auto [low, high] = moments.extremes;
  out->min = out->max = out->mean = low;
  out->std = 0;
  if (low < high) {
    out->max = high;
    out->mean = std::clamp((moments.pivot * count + moments.sum) / count, low, high);
    out->std = std::sqrt(std::max(moments.squares, 0.0) / count);
  }
  const double magnitude = std::max(-low, high);
  if (tensor.type == kFloat64) return low == high || (magnitude < 1e140 && high - low > 1e-140);
  return ItemBytes(tensor.type) < 8 || count == 1 || magnitude < 0x1p53 || out->std > magnitude * 0x1p-16;
}

}  // namespace

extern "C" {

int tfnb_widest_path() { return WidestPath(); }

bool tfnb_extremes(const Tensor* tensor, Path path, Extremes* out) {
  return Run(*tensor, path, [&](const auto& reader) {
    *out = ExtremesOf(reader);
    return true;
  });
}

bool tfnb_moments(const Tensor* tensor, Path path, Statistics* out) {
  return Run(*tensor, path, [&](const auto& reader) { return Conclude(MomentsOf(reader), *tensor, out); });
}

// For small tensors, where building a `Tensor` in Python would take longer than all the rest.
bool tfnb_flat_moments(const char* data, int size, int type, Path path, Statistics* out) {
  const Tensor tensor = {data, size, static_cast<Type>(type), false, 0, nullptr, nullptr};
  return tfnb_moments(&tensor, path, out);
}

// Of two contiguous tensors of float. It has no answer unless both are finite.
bool tfnb_shift(const char* before, const char* after, int64_t size, Path path, Shift* out) {
  const Tensor tensor = {before, size, kFloat32, false, 0, nullptr, nullptr};
  return Run(tensor, path, [&](const auto&) {
    *out = ShiftOf(LoopsFor(path, size), before, after, size);
    return std::isfinite(out->distance);
  });
}

bool tfnb_count_bins(const Tensor* tensor, Path path, const Grid* grid, int64_t* counts) {
  constexpr int64_t kMostBins = 1 << 28;  // Slots are numbered in 32 bits.
  return grid->size <= kMostBins && Run(*tensor, path, [&](const auto& reader) {
           CountBins(reader, *grid, counts);
           return true;
         });
}

bool tfnb_count_both(const Tensor* tensor, Path path, const Grid* grid, const LogGrid* log_grid,
                     int64_t* counts) {
  return Run(*tensor, path, [&](const auto& reader) {
    CountBoth(reader, *grid, *log_grid, counts, counts + grid->size);
    return true;
  });
}

bool tfnb_count_below(const Tensor* tensor, Path path, const double* limits, int limit_count,
                      int64_t* counts) {
  constexpr int kMostLimits = 1 << 22;  // Places among them are estimated in float.
  return limit_count <= kMostLimits && Run(*tensor, path, [&](const auto& reader) {
           CountBelow(reader, limits, limit_count, counts);
           return true;
         });
}

}  // extern "C"

}  // namespace tfnb::summary
