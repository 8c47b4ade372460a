// Extremes and moments. Non-finite values are masked in every vector, so they cost next to nothing extra.

template <class V>
TFNB_INLINE Extremes Reduce(V low, V high) {
  auto least = low[0], greatest = high[0];
  for (unsigned lane = 1; lane < sizeof low / sizeof least; ++lane) {
    least = Min(low[lane], least);
    greatest = Max(high[lane], greatest);
  }
  return {least, greatest};
}

template <class F>
Extremes FindExtremes(Block block) {
  using V = typename VectorsOf<F>::Values;
  constexpr int kChains = kGranule * sizeof(F) / kBytes;
  const V infinity = V{} + F{INFINITY};
  V low[kChains], high[kChains];
  for (int chain = 0; chain < kChains; ++chain) low[chain] = infinity, high[chain] = -infinity;
  for (int i = 0; i < block.size; i += kGranule) {
    for (int chain = 0; chain < kChains; ++chain) {
      V x = Stream<V>(block.data + i * sizeof(F) + chain * kBytes);
      x = MulAdd(x, V{}, x);  // Turns an infinity into NaN, which Min and Max pass over.
      low[chain] = Min(x, low[chain]);
      high[chain] = Max(x, high[chain]);
    }
  }
  for (int chain = 1; chain < kChains; ++chain) {
    low[0] = Min(low[chain], low[0]);
    high[0] = Max(high[chain], high[0]);
  }
  return Reduce(low[0], high[0]);
}

// Sums of distances from a pivot and of their squares, in double whatever the values are.
struct Sums {
  Doubles pivot, plain{}, squares{}, more_squares{};
};

TFNB_INLINE void Add(Sums& sums, Doubles x) {
  const Doubles offset = x - sums.pivot;
  sums.plain += offset;
  sums.squares = MulAdd(offset, offset, sums.squares);
}

TFNB_INLINE void Add(Sums& sums, Floats x) {
  const Pair wide = Widen(x);
  const Doubles first = wide.first - sums.pivot, second = wide.second - sums.pivot;
  sums.plain += first + second;
  sums.squares = MulAdd(first, first, sums.squares);
  sums.more_squares = MulAdd(second, second, sums.more_squares);
}

template <class F>
void CountInfinities(Block block, Moments& moments) {
  using V = typename VectorsOf<F>::Values;
  using I = typename VectorsOf<F>::Integers;
  I positive{}, negative{};
  for (unsigned at = 0; at < block.size * sizeof(F); at += kBytes) {
    const V x = Stream<V>(block.data + at);
    Count<I>(positive, x == F{INFINITY});
    Count<I>(negative, x == -F{INFINITY});
  }
  moments.posinf = Sum(positive), moments.neginf = Sum(negative);
}

template <class F>
Moments FindMoments(Block block) {
  using V = typename VectorsOf<F>::Values;
  using I = typename VectorsOf<F>::Integers;
  Moments moments;
  F pivot = NAN;
  for (int i = 0; i < block.size && !std::isfinite(pivot); ++i) pivot = Load<F>(block.data + i * sizeof(F));
  if (std::isfinite(pivot)) {
    const V pivots = V{} + pivot;
    Sums sums{Doubles{} + double{pivot}};
    V low = pivots, high = pivots;
    I finite{}, zeros{};
    for (unsigned at = 0; at < block.size * sizeof(F); at += kBytes) {
      V x = Stream<V>(block.data + at);
      const I is_finite = Abs(x) < F{INFINITY};
      Count<I>(finite, is_finite);
      Count<I>(zeros, x == 0);
      x = is_finite ? x : pivots;  // The pivot changes no sum and no extreme.
      low = Min(x, low), high = Max(x, high);
      Add(sums, x);
    }
    moments.extremes = Reduce(low, high);
    moments.finite = Sum(finite), moments.zeros = Sum(zeros);
    moments.pivot = pivot, moments.sum = Sum(sums.plain);
    moments.squares = Sum(sums.squares + sums.more_squares) - moments.sum / moments.finite * moments.sum;
  }
  if (moments.finite < block.size) CountInfinities<F>(block, moments);
  return moments;
}
