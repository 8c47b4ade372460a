// Extremes, moments and shifts. No loop branches on a value, so scattered NaN costs no mispredictions.

template <class V>
[[gnu::noinline]] Extremes Reduce(V low, V high) {
  auto least = low[0], greatest = high[0];
  for (unsigned lane = 1; lane < sizeof low / sizeof least; ++lane) {
    least = Min(low[lane], least);
    greatest = Max(high[lane], greatest);
  }
  return {least + 0.0, greatest + 0.0};  // Of 0.0 and -0.0, always the first.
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

// Sums of values and of their squares, in double whatever the values are.
struct Sums {
  Doubles plain{}, squares{}, more_squares{};
};

TFNB_INLINE void Add(Sums& sums, Pair x) {
  sums.plain += x.first + x.second;
  sums.squares = MulAdd(x.first, x.first, sums.squares);
  sums.more_squares = MulAdd(x.second, x.second, sums.more_squares);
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

// `kCareful`: pass over non-finite values, and sum distances from `pivot`, which is one of the finite ones.
template <class F, bool kCareful>
Moments Accumulate(Block block, F pivot) {
  using V = typename VectorsOf<F>::Values;
  using I = typename VectorsOf<F>::Integers;
  constexpr int kParts = sizeof(F) / sizeof(float);
  const V pivots = V{} + pivot, infinity = V{} + F{INFINITY};
  const Doubles origin = Doubles{} + double{pivot};
  V low = infinity, high = -infinity;
  I finite{}, zeros{};
  Sums sums;
  for (const char *at = block.data, *end = at + block.size * sizeof(F); at < end; at += kParts * kBytes) {
    V x[kParts];
    for (int part = 0; part < kParts; ++part) {
      x[part] = Stream<V>(at + part * kBytes);
      Count<I>(zeros, x[part] == 0);
      if constexpr (kCareful) {
        const I is_finite = Abs(x[part]) < infinity;
        Count<I>(finite, is_finite);
        x[part] = is_finite ? x[part] : pivots;  // The pivot changes no sum and no extreme.
      }
      low = Min(low, x[part]), high = Max(high, x[part]);
    }
    Pair wide;
    if constexpr (kParts == 2) {
      wide = {x[0], x[1]};
    } else {
      wide = kCareful ? Widen(x[0]) : WidenFrom(at);
    }
    Add(sums, kCareful ? Pair{wide.first - origin, wide.second - origin} : wide);
  }
  Moments moments;
  moments.extremes = Reduce(low, high);
  moments.finite = kCareful ? Sum(finite) : block.size, moments.zeros = Sum(zeros);
  moments.pivot = pivot, moments.sum = Sum(sums.plain);
  moments.squares = Sum(sums.squares + sums.more_squares) - moments.sum / moments.finite * moments.sum;
  return moments;
}

// Plain sums take half the instructions, and will do for finite values whose mean is within 30 standard
// deviations of zero: no more than three digits cancel. A block that fails this sets `careful`.
template <class F>
Moments FindMoments(Block block, bool& careful) {
  if (!careful) {
    const Moments plain = Accumulate<F, false>(block, 0);
    if (plain.sum / plain.finite * plain.sum <= 900 * plain.squares) return plain;  // False for NaN.
    careful = true;
  }
  F pivot = NAN;
  for (int i = 0; i < block.size && !std::isfinite(pivot); ++i) pivot = Load<F>(block.data + i * sizeof(F));
  Moments moments = std::isfinite(pivot) ? Accumulate<F, true>(block, pivot) : Moments();
  if (moments.finite < block.size) CountInfinities<F>(block, moments);
  return moments;
}

Shift FindShift(const char* before, const char* after, int size) {
  Doubles largest{};
  Sums moves, starts;
  const auto take = [&](Pair start, Pair end) {
    const Pair move = {end.first - start.first, end.second - start.second};
    largest = Max(Max(Abs(move.first), Abs(move.second)), largest);
    Add(moves, move), Add(starts, start);
  };
  const int bytes = size * sizeof(float), whole = bytes / kBytes * kBytes;
  for (int at = 0; at < whole; at += kBytes) {
    take(Widen(Stream<Floats>(before + at)), Widen(Stream<Floats>(after + at)));
  }
  Floats start{}, end{};
  std::memcpy(&start, before + whole, bytes - whole), std::memcpy(&end, after + whole, bytes - whole);
  take(Widen(start), Widen(end));
  return {Reduce(largest, largest).high, Sum(moves.squares + moves.more_squares),
          Sum(starts.squares + starts.more_squares)};
}
