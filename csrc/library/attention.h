// Float32 scaled dot-product attention.
#pragma once

#include <ATen/core/Tensor.h>

namespace torchy::library {

// Takes [batch, heads, length, features] sizes. False for empty or mismatched operands, where ATen
// is as good, and on a CPU that has no kernels.
bool can_attend(at::IntArrayRef query_sizes, at::IntArrayRef key_sizes,
                at::IntArrayRef value_sizes);

// The two results of _scaled_dot_product_flash_attention_for_cpu without dropout. `key` and `value`
// may have fewer heads than `query`. The last stride of `out` is 1; all other strides are free.
// `logsumexp` is undefined if nobody needs it. `mask` is undefined, or is float32 and broadcasts to
// [batch, heads, queries, keys]. A query whose keys are all masked gets zeros.
void attend(const at::Tensor& out, const at::Tensor& logsumexp, const at::Tensor& query,
            const at::Tensor& key, const at::Tensor& value, const at::Tensor& mask, bool is_causal,
            float scale);

}  // namespace torchy::library
