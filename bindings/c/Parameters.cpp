// The C calls on parameters and their gradients.

#include "gradstep/bindings/c/Tensors.h"
#include "gradstep/optimizers/algorithm/Declaration.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

ParameterOptions optionsOf(const Caller& caller, const gradstep_optimizer* optimizer,
                           const char* name) {
  return caller.core(optimizer).options(caller.text(name, "name"));
}

std::optional<AnyMatrix> gradientOf(const Caller& caller, const Tensor& value, const DLTensor* grad,
                                    std::string_view name) {
  if (grad == nullptr) return std::nullopt;
  return matrixLike(caller, value.options.shape, value.options.order, grad, "grad", name);
}

/// Changes those that the list names.
void readOptions(const Caller& caller, const gradstep_setting* list, ParameterOptions& options,
                 bool& sparse) {
  bool groupDecay = false;
  int64_t wholeCount = -1;
  int64_t matrices = INT64_MIN;
  readList(caller, list,
           {{"rateScale", &options.rateScale},
            {"weightDecay", &options.weightDecay},
            {"groupDecay", &groupDecay},
            {"trustRatio", &options.trustRatio},
            {"stateBits", &options.stateStorage},
            {"sparse", &sparse},
            {"matrices", &matrices},
            {"wholeCount", &wholeCount}});
  if (groupDecay) options.weightDecay.reset();
  if (matrices != INT64_MIN) {
    checkScalar(caller.function(), "matrices", static_cast<double>(matrices), kAtLeastOne);
    options.matrices = static_cast<size_t>(matrices);
  }
  if (wholeCount >= 0) options.wholeCount = static_cast<size_t>(wholeCount);
}

ParameterOptions optionsFor(const Caller& caller, const TensorOptions& value, const char* group,
                            const gradstep_setting* list, bool& sparse) {
  ParameterOptions options{.shape = value.shape,
                           .group = std::string(groupOf(group)),
                           .scalar = value.scalar,
                           .order = value.order};
  readOptions(caller, list, options, sparse);
  return options;
}

void add(const Caller& caller, Optimizer& core, std::string_view name, const AnyMatrix& value,
         const std::optional<AnyMatrix>& grad, const ParameterOptions& options, bool sparse) {
  if (sparse && grad) caller.refuse({"a sparse table takes no grad"});
  checkSaysMatrices(caller.function(), core.algorithm(options.group), options);
  const bool goesByRows = core.algorithm(options.group).neighbours() == Neighbours::kMatrix;
  if ((goesByRows && options.order == Order::kTransposed) ||
      (sparse && options.order != Order::kRowMajor))
    caller.refuse({inQuotes(name), " is stepped by its rows, so it must be row-major"});
  if (grad) return core.add(name, value, *grad, options);
  sparse ? core.addSparse(name, value, options) : core.addWithoutGrad(name, value, options);
}

AnyMatrix gradRowsOf(const Caller& caller, const DLTensor* tensor) {
  return rowMajorTensor(caller, tensor, "grad_rows").matrix;
}

}  // namespace

gradstep_status gradstep_add(gradstep_optimizer* optimizer, const char* name, const DLTensor* value,
                             const DLTensor* grad, const char* group,
                             const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    const Tensor tensor = floatingTensor(caller, value, "value");
    const std::optional<AnyMatrix> gradient =
        gradientOf(caller, tensor, grad, caller.text(name, "name"));
    bool sparse = false;
    const ParameterOptions chosen = optionsFor(caller, tensor.options, group, options, sparse);
    add(caller, core, name, tensor.matrix, gradient, chosen, sparse);
  });
}

gradstep_status gradstep_plan_state(const gradstep_optimizer* optimizer, const DLTensor* value,
                                    const char* group, const gradstep_setting* options,
                                    size_t index, gradstep_state_plan* plan) {
  return guarded(__func__, [&](const Caller& caller) {
    const auto [view, layout] = describedBy(caller, value, "value");
    bool sparse = false;
    const ParameterOptions chosen = optionsFor(caller, layout, group, options, sparse);
    checkSaysMatrices(caller.function(), caller.core(optimizer).algorithm(chosen.group), chosen);
    const std::vector plans =
        caller.core(optimizer).planState(view.height, view.width, view.type, chosen);
    caller.at(plan, "plan") = {};
    if (index >= plans.size()) return;
    const StatePlan& own = plans[index];
    const State& state = *own.declared;
    // The names of built-in states are string literals.
    *plan = {state.name.data(),
             (state.torchName.empty() ? state.name : state.torchName).data(),
             static_cast<gradstep_per>(state.per),
             dlTypeOf(own.type),
             own.count,
             own.scalesPerRow,
             own.start,
             own.evalWeight,
             state.nonNegative ? 1 : 0,
             state.onlyWith.empty() ? 0 : 1,
             own.replicated ? 1 : 0,
             own.ofAlgorithm ? 1 : 0,
             own.rowLength};
  });
}

gradstep_status gradstep_add_with_state(gradstep_optimizer* optimizer, const char* name,
                                        const DLTensor* value, const char* group,
                                        const gradstep_setting* options, const DLTensor* step_count,
                                        size_t count, const char* const* states,
                                        const DLTensor* const* arrays) {
  return guarded(__func__, [&](const Caller& caller) {
    const Tensor tensor = floatingTensor(caller, value, "value");
    bool sparse = false;
    ParameterOptions chosen = optionsFor(caller, tensor.options, group, options, sparse);
    if (step_count != nullptr)
      chosen.stepCount = anyTensor(caller, step_count, "step_count").matrix;
    for (size_t i = 0; i < count; ++i) {
      const std::string_view state = caller.text((&caller.at(states, "states"))[i], "a state");
      chosen.state.emplace(state,
                           rowMajorTensor(caller, (&caller.at(arrays, "arrays"))[i], state).matrix);
    }
    add(caller, caller.core(optimizer), caller.text(name, "name"), tensor.matrix, std::nullopt,
        chosen, sparse);
  });
}

gradstep_status gradstep_add_buffer(gradstep_optimizer* optimizer, const char* name,
                                    const DLTensor* buffer) {
  return guarded(__func__, [&](const Caller& caller) {
    const Tensor tensor = anyTensor(caller, buffer, "buffer");
    caller.core(optimizer).addBuffer(caller.text(name, "name"), tensor.matrix, tensor.options);
  });
}

gradstep_status gradstep_remove(gradstep_optimizer* optimizer, const char* name) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).remove(caller.text(name, "name"));
  });
}

gradstep_status gradstep_resize(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* value, const DLTensor* grad, const DLTensor* rows) {
  return guarded(__func__, [&](const Caller& caller) {
    const Shape old = optionsOf(caller, optimizer, name).shape;
    const Tensor tensor = rowMajorTensor(caller, value, "value");
    const Shape& now = tensor.options.shape;
    if (old.size() < 2 || now.empty() ||
        !std::equal(old.begin() + 1, old.end(), now.begin() + 1, now.end()))
      caller.refuse({"only the first of two or more sizes may change, not ", textOf(old), " to ",
                     textOf(now)});
    const std::optional<AnyMatrix> gradient = gradientOf(caller, tensor, grad, name);
    gradient ? optimizer->core.resize(name, tensor.matrix, *gradient, indices(caller, rows))
             : optimizer->core.resize(name, tensor.matrix, indices(caller, rows));
  });
}

gradstep_status gradstep_set_value(gradstep_optimizer* optimizer, const char* name,
                                   const DLTensor* value) {
  return guarded(__func__, [&](const Caller& caller) {
    const ParameterOptions own = optionsOf(caller, optimizer, name);
    optimizer->core.setValue(name, matrixLike(caller, own.shape, own.order, value, "value", name));
  });
}

gradstep_status gradstep_set_options(gradstep_optimizer* optimizer, const char* name,
                                     const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    ParameterOptions chosen = optionsOf(caller, optimizer, name);
    const bool isTable = optimizer->core.isSparse(name);
    const std::optional wholeCount = chosen.wholeCount;
    bool sparse = isTable;
    readOptions(caller, options, chosen, sparse);
    if (sparse != isTable || chosen.wholeCount != wholeCount)
      caller.refuse({"sparse and wholeCount were fixed when ", inQuotes(name), " was added"});
    optimizer->core.setOptions(name, chosen);
  });
}

gradstep_status gradstep_set_grads(gradstep_optimizer* optimizer, size_t count,
                                   const char* const* names, const DLTensor* const* grads) {
  return guarded(__func__, [&](const Caller& caller) {
    for (size_t i = 0; i < count; ++i) {
      const char* const name = (&caller.at(names, "names"))[i];
      const DLTensor* const grad = (&caller.at(grads, "grads"))[i];
      const ParameterOptions& own =
          caller.core(optimizer).optionsInPlace(caller.function(), caller.text(name, "name"));
      grad != nullptr ? optimizer->core.setGrad(
                            name, matrixLike(caller, own.shape, own.order, grad, "grad", name))
                      : optimizer->core.dropGrad(name);
    }
  });
}

gradstep_status gradstep_set_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).setSparseGrad(caller.text(name, "name"), indices(caller, rows),
                                         gradRowsOf(caller, grad_rows));
  });
}

gradstep_status gradstep_add_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).addSparseGrad(caller.text(name, "name"), indices(caller, rows),
                                         gradRowsOf(caller, grad_rows));
  });
}

gradstep_status gradstep_catch_up(gradstep_optimizer* optimizer, const char* name,
                                  const DLTensor* rows) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    name != nullptr ? core.catchUp(name, indices(caller, rows)) : core.catchUp();
  });
}
