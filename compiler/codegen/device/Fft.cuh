// Stockham's fast Fourier transform of rows that fit in shared memory.
#pragma once

#include "Memory.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"

namespace onnxc {

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  ONNXC_METHOD Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  ONNXC_METHOD Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  ONNXC_METHOD Complex operator*(Complex b) const {
    return {fn::fma(re, b.re, -im * b.im), fn::fma(re, b.im, im * b.re)};
  }
  ONNXC_METHOD Complex conjugate() const { return {re, -im}; }
  ONNXC_METHOD Complex timesMinusI() const { return {im, -re}; }
  /// this + factor * b
  ONNXC_METHOD Complex plus(T factor, Complex b) const {
    return {fn::fma(factor, b.re, re), fn::fma(factor, b.im, im)};
  }
};

constexpr f64 kPi = 3.14159265358979323846;

/// exp(-2 pi i * k / n)
template <typename T>
ONNXC_DEVICE Complex<T> rootOfUnity(int k, int n) {
  T halfTurns = T(-2 * k) * (T(1) / T(n));
  Complex<T> root;
#ifdef ONNXC_HOST
  root = {T(fn::cos(kPi * halfTurns)), T(fn::sin(kPi * halfTurns))};
#else
  if constexpr (kIsSame<T, f32>)
    sincospif(halfTurns, &root.im, &root.re);
  else
    sincospi(halfTurns, &root.im, &root.re);
#endif
  return root;
}

/// cos and sin of 2 pi * k / Radix, by their series.
template <typename T, int Radix>
struct RootTable {
  T cosines[Radix] = {}, sines[Radix] = {};

  constexpr RootTable() {
    for (int k = 0; k < Radix; ++k) {
      f64 angle = 2 * kPi * (2 * k > Radix ? k - Radix : k) / Radix, term = 1, sums[2] = {};
      for (int power = 0; power < 40; term *= angle / ++power)
        sums[power % 2] += power % 4 < 2 ? term : -term;
      cosines[k] = T(sums[0]), sines[k] = T(sums[1]);
    }
  }
};

/// The transform of 2, 4 or an odd number of points.
template <int Radix, typename T>
ONNXC_DEVICE Array<Complex<T>, Radix> butterfly(const Array<Complex<T>, Radix> &x) {
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 4) {
    Complex<T> a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).timesMinusI();
    return {a + c, b + d, a - c, b - d};
  } else {
    constexpr RootTable<T, Radix> kRoots;
    Array<Complex<T>, Radix> y;
    y[0] = x[0];
    ONNXC_UNROLL
    for (int k = 1; 2 * k < Radix; ++k) {
      Complex<T> even = x[0], odd = {};
      ONNXC_UNROLL
      for (int j = 1; 2 * j < Radix; ++j) {
        even = even.plus(kRoots.cosines[j * k % Radix], x[j] + x[Radix - j]);
        odd = odd.plus(kRoots.sines[j * k % Radix], x[j] - x[Radix - j]);
      }
      y[0] = y[0] + (x[k] + x[Radix - k]);
      y[k] = even + odd.timesMinusI(), y[Radix - k] = even - odd.timesMinusI();
    }
    return y;
  }
}

template <int Threads, typename T>
struct FftPasses {
  Complex<T> *from, *to;
  u32 rows, points;

  /// Makes transforms of `done * Radix` points from those of `done`.
  template <int Radix>
  ONNXC_METHOD void pass(u32 done) {
    u32 stride = points / Radix;
    for (u32 job = threadIdx.x; job < rows * stride; job += Threads) {
      u32 start = job / stride * points, place = job % stride, k = place % done;
      Array<Complex<T>, Radix> x, powers;
      if (done > 1)
        powers[1] = rootOfUnity<T>(k, done * Radix);
      ONNXC_UNROLL
      for (int j = 0; j < Radix; ++j) {
        x[j] = from[start + place + j * stride];
        if (done > 1 && j > 1)
          powers[j] = powers[j / 2] * powers[j - j / 2];
        if (done > 1 && j > 0)
          x[j] = x[j] * powers[j];
      }
      x = butterfly(x);
      ONNXC_UNROLL
      for (int j = 0; j < Radix; ++j)
        to[start + (place - k) * Radix + k + j * done] = x[j];
    }
    Complex<T> *written = to;
    to = from, from = written;
    barrier();
  }

  /// Odd radices go first, where a pass's stores are a radix apart, and so in different banks.
  template <int Left, int Done = 1>
  ONNXC_METHOD void run() {
    if constexpr (Left > 1) {
      constexpr int kRadix = [] {
        for (int odd = 13; odd > 1; odd -= odd == 11 ? 4 : 2)
          if (Left % odd == 0)
            return odd;
        return Left % 4 == 0 ? 4 : 2;
      }();
      pass<kRadix>(Done);
      run<Left / kRadix, Done * kRadix>();
    }
  }

  ONNXC_METHOD void runForPowerOfTwo() {
    u32 done = 1;
    for (; done * 4 <= points; done *= 4)
      pass<4>(done);
    if (done < points)
      pass<2>(done);
  }
};

/// `Points` is 0 for a length that is any power of two. With `Halved`, two real samples make a
/// point. Shared memory holds `Room` points twice.
template <int Threads, int Points, int Room, int Parts, bool Halved, bool Inverse, typename Out,
          typename Index, typename Element>
ONNXC_DEVICE void fft(Out *out, Index rows, Index length, Index bins, Index rowsOfBlock,
                      Element element) {
  using T = decltype(element(rows));
  constexpr int kNumbers = Halved ? 2 : Parts;
  Index first = Index(blockIdx.x) * rowsOfBlock;
  u32 points = Points ? Points : u32(length), count = u32(fn::min(rowsOfBlock, rows - first));
  FftPasses<Threads, T> passes = {sharedMemory<Complex<T>>(), sharedMemory<Complex<T>>() + Room,
                                  count, points};
  ONNXC_UNROLL_BY(4)
  for (u32 slot = threadIdx.x; slot < count * points; slot += Threads) {
    Index place = (first * Index(points) + Index(slot)) * kNumbers;
    Complex<T> point = {element(place), kNumbers == 2 ? element(place + 1) : 0};
    passes.from[slot] = Inverse && Parts == 2 ? point.conjugate() : point;
  }
  barrier();
  if constexpr (Points > 0)
    passes.template run<Points>();
  else
    passes.runForPowerOfTwo();

  for (u32 slot = threadIdx.x; slot < count * u32(bins); slot += Threads) {
    const Complex<T> *row = passes.from + slot / u32(bins) * points;
    u32 k = slot % u32(bins), place = k < points ? k : k - points;
    Complex<T> bin = row[place];
    if constexpr (Halved) {
      Complex<T> mirror = row[place ? points - place : 0].conjugate();
      Complex<T> root = place ? rootOfUnity<T>(place, 2 * points) : Complex<T>{1, 0};
      Complex<T> odd = (bin - mirror).timesMinusI() * root;
      bin = Complex<T>{}.plus(0.5, k < points ? bin + mirror + odd : bin + mirror - odd);
    }
    // The sum keeps a real bin's phase from turning by a zero's sign.
    store(out + (first * bins + Index(slot)) * 2,
          Array<T, 2>{bin.re, (Inverse ? -bin.im : bin.im) + 0});
  }
}

} // namespace onnxc
