#include "cpu/library/draws.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "cpu/library/work.h"
#include "cpu/microkernels/table.h"

namespace torchy::cpu {
namespace {

// Has the generator to itself, and hands the state back at the end.
class Twister {
 public:
  explicit Twister(at::CPUGeneratorImpl& generator)
      : generator_(generator), lock_(generator.mutex_), data_(generator.engine().data()) {}
  Twister(const Twister&) = delete;
  Twister& operator=(const Twister&) = delete;
  ~Twister() {
    at::mt19937 engine;
    engine.set_data(data_);
    generator_.set_engine(engine);
  }

  // Calls convert(words, count, numbers) for each block of `out`.
  template <class T, class Convert>
  void draw(std::span<T> out, int words_each, const Convert& convert) {
    constexpr int64_t kBlock = 1024;
    std::array<uint32_t, 2 * kBlock> words;
    for (int64_t done = 0; done < std::ssize(out); done += kBlock) {
      const int64_t count = std::min(kBlock, std::ssize(out) - done);
      fill(words.data(), words_each * static_cast<int>(count));
      convert(words.data(), count, out.data() + done);
    }
  }

  void draw_uniform(std::span<float> out, float from, float to) {
    draw(out, 1, [&](const uint32_t* words, int64_t count, float* numbers) {
      kernels_.uniform_floats(words, count, from, to, numbers);
    });
  }

  void draw_uniform(std::span<double> out, double from, double to) {
    draw(out, 2, [&](const uint32_t* words, int64_t count, double* numbers) {
      kernels_.uniform_doubles(words, count, from, to, numbers);
    });
  }

 private:
  void fill(uint32_t* words, int count) {
    while (count > 0) {
      if (data_.left_ == 1) {
        kernels_.twist(data_.state_.data());
        data_.left_ = kTwisterWords + 1;
        data_.next_ = 0;
      }
      const int taken = std::min(count, data_.left_ - 1);
      kernels_.temper(data_.state_.data() + data_.next_, taken, words);
      words += taken;
      count -= taken;
      data_.next_ += taken;
      data_.left_ -= taken;
    }
  }

  const Microkernels& kernels_ = *host_microkernels();
  at::CPUGeneratorImpl& generator_;
  std::scoped_lock<std::mutex> lock_;
  at::mt19937_data_pod data_;
};

void box_muller(float* data, int64_t blocks, double mean, double deviation) {
  avx2_box_muller()(data, blocks, static_cast<float>(mean), static_cast<float>(deviation));
}

void box_muller(double* data, int64_t blocks, double mean, double deviation) {
  constexpr int kPairs = kNormalBlock / 2;
  for (; blocks > 0; --blocks, data += kNormalBlock) {
    for (int at = 0; at < kPairs; ++at) {
      const double radius = std::sqrt(-2 * std::log(1 - data[at]));
      const double angle = 2 * std::numbers::pi * data[kPairs + at];
      data[at] = std::fma(radius * std::cos(angle), deviation, mean);
      data[kPairs + at] = std::fma(radius * std::sin(angle), deviation, mean);
    }
  }
}

}  // namespace

void draw_bernoulli(std::span<float> out, double probability, at::CPUGeneratorImpl& generator) {
  const auto threshold = static_cast<uint64_t>(std::ceil(std::ldexp(probability, 53)));
  Twister(generator).draw(out, 2, [&](const uint32_t* words, int64_t count, float* numbers) {
    host_microkernels()->coin_flips(words, count, threshold, numbers);
  });
}

template <class T>
void draw_uniform(std::span<T> out, double from, double to, at::CPUGeneratorImpl& generator) {
  Twister(generator).draw_uniform(out, static_cast<T>(from), static_cast<T>(to));
}

template <class T>
void draw_normal(std::span<T> out, double mean, double deviation, at::CPUGeneratorImpl& generator) {
  // A last block that is not whole is drawn again, over the end of the one before it.
  const bool ragged = out.size() % kNormalBlock != 0;
  std::array<T, kNormalBlock> last{};
  {
    Twister twister(generator);
    twister.draw_uniform(out, 0, 1);
    if (ragged) twister.draw_uniform(std::span<T>(last), 0, 1);
  }
  constexpr int64_t kCostOfNumber = sizeof(T) == sizeof(float) ? 32 : 512;
  share(std::ssize(out) / kNormalBlock, std::ssize(out) * kCostOfNumber, [&](Range blocks) {
    box_muller(out.data() + blocks.begin * kNormalBlock, blocks.size(), mean, deviation);
  });
  if (!ragged) return;
  box_muller(last.data(), 1, mean, deviation);
  std::ranges::copy(last, out.end() - kNormalBlock);
}

template <class T>
void draw_exponential(std::span<T> out, double rate, at::CPUGeneratorImpl& generator) {
  constexpr int64_t kAtOnce = 32768;
  constexpr int64_t kCostOfNumber = 256;
  std::vector<double> uniform;
  Twister twister(generator);
  for (int64_t done = 0; done < std::ssize(out); done += kAtOnce) {
    const int64_t count = std::min(kAtOnce, std::ssize(out) - done);
    uniform.resize(count);
    twister.draw_uniform(std::span(uniform), 0, 1);
    share(count, count * kCostOfNumber, [&](Range own) {
      for (int64_t at = own.begin; at < own.end; ++at)
        out[done + at] = static_cast<T>(-1 / rate * std::log1p(-uniform[at]));
    });
  }
}

template void draw_exponential(std::span<float>, double, at::CPUGeneratorImpl&);
template void draw_exponential(std::span<double>, double, at::CPUGeneratorImpl&);
template void draw_uniform(std::span<float>, double, double, at::CPUGeneratorImpl&);
template void draw_uniform(std::span<double>, double, double, at::CPUGeneratorImpl&);
template void draw_normal(std::span<float>, double, double, at::CPUGeneratorImpl&);
template void draw_normal(std::span<double>, double, double, at::CPUGeneratorImpl&);

}  // namespace torchy::cpu
