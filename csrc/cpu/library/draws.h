// Random numbers from ATen's generator, a block at a time. They are meant to be the numbers, and to
// leave the state, that ATen's own loops would. All need host_microkernels().
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <span>

namespace torchy::cpu {

void draw_bernoulli(std::span<float> out, double probability, at::CPUGeneratorImpl& generator);

template <class T>
void draw_uniform(std::span<T> out, double from, double to, at::CPUGeneratorImpl& generator);

// It takes at least kNormalBlock numbers. For floats it needs avx2_box_muller().
template <class T>
void draw_normal(std::span<T> out, double mean, double deviation, at::CPUGeneratorImpl& generator);
template <class T>
void draw_exponential(std::span<T> out, double rate, at::CPUGeneratorImpl& generator);

}  // namespace torchy::cpu
