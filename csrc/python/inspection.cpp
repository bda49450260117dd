// Hands the pending graph, and the steps that would run it, to Python, as torchy/_C.pyi describes
// them.
#include <ATen/ops/empty.h>

#include <cstring>

#include "core/thread_state.h"
#include "graph/cell.h"
#include "graph/cone.h"
#include "ops/recording.h"
#include "python/binding.h"
#include "runtime/rehearsal.h"
#include "tensor/lazy_impl.h"

// Declared here because its header doubles the time that this folder takes to compile.
namespace torch::jit {
TORCH_PYTHON_API pybind11::object toPyObject(c10::IValue value);
}

namespace torchy::python {
namespace {

using py::literals::operator""_a;

constexpr std::array<const char*, 3> kKindNames = {"pointwise", "reduction", "library"};

// Python objects are made under the lock here, so no finalizer may run and change the graph.
class CollectionPaused {
 public:
  CollectionPaused() = default;
  CollectionPaused(const CollectionPaused&) = delete;
  CollectionPaused& operator=(const CollectionPaused&) = delete;
  ~CollectionPaused() {
    if (was_on_) PyGC_Enable();
  }

 private:
  bool was_on_ = PyGC_Disable() != 0;
};

class GraphWriter {
 public:
  explicit GraphWriter(bool copy_inputs) : copy_inputs_(copy_inputs) {}

  py::dict write(const Cone& nodes, const std::vector<at::Tensor>& results) {
    py::list node_list;
    for (const Node* node : nodes) node_list.append(describe(*node));
    py::list result_list;
    for (const at::Tensor& tensor : results)
      result_list.append(view(id_of(tensor), layout_of(tensor)));
    return py::dict("nodes"_a = node_list, "nbytes"_a = nbytes_, "inputs"_a = inputs_,
                    "results"_a = result_list);
  }

 private:
  int64_t id_of(const void* identity, int64_t nbytes, const void* data) {
    const auto [entry, added] = ids_.emplace(identity, ids_.size());
    if (!added) return entry->second;
    nbytes_[py::int_(entry->second)] = nbytes;
    if (copy_inputs_ && data != nullptr) {
      const BareDispatch eager(/*capture=*/false);
      const at::Tensor copy = at::empty({nbytes}, c10::kByte);
      std::memcpy(copy.mutable_data_ptr(), data, nbytes);
      inputs_[py::int_(entry->second)] = copy;
    }
    return entry->second;
  }

  int64_t id_of(const Value* value) {
    return value == nullptr ? -1 : id_of(value, value->nbytes, value->memory.data);
  }

  int64_t id_of(const at::Tensor& tensor) {
    const Cell& cell = cell_of(tensor);
    if (cell.current != nullptr) return id_of(cell.current);
    return id_of(&cell, static_cast<int64_t>(cell.storage->nbytes()), cell.storage->data());
  }

  static py::dict view(int64_t id, const Layout& layout) {
    return py::dict("value"_a = id, "dtype"_a = layout.dtype, "offset"_a = layout.offset,
                    "sizes"_a = c10::IntArrayRef(layout.sizes).vec(),
                    "strides"_a = c10::IntArrayRef(layout.strides).vec());
  }

  static py::object argument(const c10::IValue& arg) {
    return arg.isTensor() ? py::none() : torch::jit::toPyObject(arg);
  }

  py::dict describe(const Node& node) {
    py::list args;
    for (const c10::IValue& arg : node.args) args.append(argument(arg));
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      args[node.slots[index]] = view(id_of(node.inputs[index].value), node.inputs[index].layout);
    }
    const py::object base =
        node.base != nullptr ? py::object(py::int_(id_of(node.base))) : py::none();
    py::list outputs;
    for (const Operand& output : node.outputs) {
      outputs.append(output.value != nullptr ? py::object(view(id_of(output.value), output.layout))
                                             : py::none());
    }
    return py::dict("op"_a = node.op->name, "kind"_a = kKindNames[static_cast<size_t>(node.kind)],
                    "args"_a = args, "outputs"_a = outputs, "base"_a = base,
                    "trailing_zeros"_a = node.trailing_zeros);
  }

  bool copy_inputs_;
  std::unordered_map<const void*, int64_t> ids_;
  py::dict nbytes_;
  py::dict inputs_;
};

// The tensors' pending values or, given none, all that a tensor can read.
std::vector<Value*> pending_values(const std::vector<at::Tensor>& tensors) {
  std::vector<Value*> values;
  for (const at::Tensor& tensor : tensors) {
    if (!is_plain_cpu(*tensor.unsafeGetTensorImpl()))
      throw py::value_error("only plain, dense CPU tensors are traced");
    if (is_pending(tensor)) values.push_back(cell_of(tensor).current);
  }
  for (const Node* node = tensors.empty() ? trace().first() : nullptr; node != nullptr;
       node = node->next) {
    node->for_each_value([&](Value* value) {
      if (value->named()) values.push_back(value);
    });
  }
  return values;
}

py::dict describe(const std::vector<at::Tensor>& tensors, bool copy_inputs) {
  const CollectionPaused paused;
  const TraceLock lock;
  TraceLock::drain();
  TraceLock::restore_gil();
  return GraphWriter(copy_inputs).write(Cone(pending_values(tensors)), tensors);
}

py::tuple describe_steps(const std::vector<at::Tensor>& tensors) {
  const CollectionPaused paused;
  const TraceLock lock;
  TraceLock::drain();
  TraceLock::restore_gil();
  std::vector<Value*> values = pending_values(tensors);
  const std::vector<RehearsedStep> steps = rehearse(values);
  // Kernels may take in siblings that the tensors do not depend on.
  for (const RehearsedStep& step : steps) {
    for (const Node* node : step.stored) {
      if (node->value() != nullptr) values.push_back(node->value());
    }
  }
  const Cone nodes(values);
  const auto positions = [&](const std::vector<const Node*>& some) {
    py::list list;
    for (const Node* node : some)
      list.append(std::ranges::lower_bound(nodes, node->order, {}, &Node::order) - nodes.begin());
    return list;
  };
  py::list step_list;
  for (const RehearsedStep& step : steps) {
    step_list.append(py::dict("kind"_a = step.kind, "nodes"_a = positions(step.nodes),
                              "stored"_a = positions(step.stored),
                              "ends_because"_a = step.ends_because, "kernel"_a = step.kernel));
  }
  return py::make_tuple(GraphWriter(false).write(nodes, tensors), step_list);
}

}  // namespace

void bind_inspection(py::module_& module) {
  module.def("describe", describe, "tensors"_a, "copy_inputs"_a);
  module.def("rehearse", describe_steps, "tensors"_a);
}

}  // namespace torchy::python
