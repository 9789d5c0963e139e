// The C calls on parameters, their gradients and their state.

#include "gradstep/bindings/c/Tensors.h"
#include "gradstep/optimizers/registry/Registry.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

const Parameter& parameterOf(const Caller& caller, const gradstep_optimizer* optimizer,
                             const char* name) {
  return caller.core(optimizer).registry().parameter(caller.function(), caller.text(name, "name"));
}

/// A matrix knows nothing of shapes or orders, so only here can these be seen to differ.
template <class Options>
AnyMatrix matrixLike(const Caller& caller, const Options& value, const DLTensor* tensor,
                     std::string_view argument, std::string_view name) {
  Tensor other = floatingTensor(caller, tensor, argument);
  if (other.form.shape != value.shape || other.form.order != value.order) {
    caller.refuse({argument, " of ", inQuotes(name), " must have the shape ", textOf(value.shape),
                   ", with its axes in the order of the value's"});
  }
  return std::move(other.matrix);
}

std::optional<AnyMatrix> gradientOf(const Caller& caller, const Tensor& value, const DLTensor* grad,
                                    std::string_view name) {
  if (grad == nullptr) return std::nullopt;
  return matrixLike(caller, value.form, grad, "grad", name);
}

/// Changes those that the list names.
void readOptions(const Caller& caller, const gradstep_setting* list, ParameterOptions& options,
                 bool& sparse) {
  bool groupDecay = false;
  readList(caller, list,
           {{"rateScale", &options.rateScale},
            {"weightDecay", &options.weightDecay},
            {"groupDecay", &groupDecay},
            {"trustRatio", &options.trustRatio},
            {"stateBits", &options.stateStorage},
            {"sparse", &sparse}});
  if (groupDecay) options.weightDecay.reset();
}

AnyMatrix gradRowsOf(const Caller& caller, const DLTensor* tensor) {
  return rowMajorTensor(caller, tensor, "grad_rows").matrix;
}

Shape shapeOfState(const Parameter& parameter, const KeptState& state) {
  if (state.declared.per == Per::kElement) return parameter.form().inMemory();
  return state.declared.per == Per::kTensor ? Shape{} : Shape{state.matrix.getElementCnt()};
}

}  // namespace

gradstep_status gradstep_add(gradstep_optimizer* optimizer, const char* name, const DLTensor* value,
                             const DLTensor* grad, const char* group,
                             const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    UntypedOptimizer& core = caller.core(optimizer);
    const Tensor tensor = floatingTensor(caller, value, "value");
    const std::optional<AnyMatrix> gradient =
        gradientOf(caller, tensor, grad, caller.text(name, "name"));
    bool sparse = false;
    ParameterOptions chosen;
    readOptions(caller, options, chosen, sparse);
    chosen.group = groupOf(group);
    chosen.shape = tensor.form.shape;
    chosen.scalar = tensor.form.scalar;
    chosen.order = tensor.form.order;
    if (sparse && gradient) caller.refuse({"a sparse table takes no grad"});
    const Declaration& algorithm = core.algorithm(chosen.group).declaration();
    const bool goesByRows = algorithm.wholeMatrix != nullptr || algorithm.lineOperands == 1;
    if ((goesByRows && chosen.order == Order::kTransposed) ||
        (sparse && chosen.order != Order::kRowMajor))
      caller.refuse({inQuotes(name), " is stepped by its rows, so it must be row-major"});
    core.addAny(name, tensor.matrix, gradient ? &*gradient : nullptr, chosen, sparse);
  });
}

gradstep_status gradstep_add_buffer(gradstep_optimizer* optimizer, const char* name,
                                    const DLTensor* buffer) {
  return guarded(__func__, [&](const Caller& caller) {
    const Tensor tensor = anyTensor(caller, buffer, "buffer");
    caller.core(optimizer).addAnyBuffer(caller.text(name, "name"), tensor.matrix, tensor.form);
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
    const Shape& old = parameterOf(caller, optimizer, name).options.shape;
    const Tensor tensor = rowMajorTensor(caller, value, "value");
    const Shape& now = tensor.form.shape;
    if (old.size() < 2 || now.empty() ||
        !std::equal(old.begin() + 1, old.end(), now.begin() + 1, now.end()))
      caller.refuse({"only the first of two or more sizes may change, not ", textOf(old), " to ",
                     textOf(now)});
    const std::optional<AnyMatrix> gradient = gradientOf(caller, tensor, grad, name);
    optimizer->core.resizeAny(name, tensor.matrix, gradient ? &*gradient : nullptr,
                              indices(caller, rows));
  });
}

gradstep_status gradstep_set_value(gradstep_optimizer* optimizer, const char* name,
                                   const DLTensor* value) {
  return guarded(__func__, [&](const Caller& caller) {
    const ParameterOptions& form = parameterOf(caller, optimizer, name).options;
    optimizer->core.setAnyValue(name, matrixLike(caller, form, value, "value", name));
  });
}

gradstep_status gradstep_set_options(gradstep_optimizer* optimizer, const char* name,
                                     const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    const bool isTable = parameterOf(caller, optimizer, name).table != nullptr;
    bool sparse = isTable;
    ParameterOptions chosen = optimizer->core.options(name);
    readOptions(caller, options, chosen, sparse);
    if (sparse != isTable) caller.refuse({"sparse was fixed when ", inQuotes(name), " was added"});
    optimizer->core.setOptions(name, chosen);
  });
}

gradstep_status gradstep_sync_from_values(gradstep_optimizer* optimizer, const char* name) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    name != nullptr ? core.syncFromValues(name) : core.syncFromValues();
  });
}

gradstep_status gradstep_set_grads(gradstep_optimizer* optimizer, size_t count,
                                   const char* const* names, const DLTensor* const* grads) {
  return guarded(__func__, [&](const Caller& caller) {
    for (size_t i = 0; i < count; ++i) {
      const char* const name = (&caller.at(names, "names"))[i];
      const DLTensor* const grad = (&caller.at(grads, "grads"))[i];
      const ParameterOptions& form = parameterOf(caller, optimizer, name).options;
      grad != nullptr
          ? optimizer->core.setAnyGrad(name, matrixLike(caller, form, grad, "grad", name))
          : optimizer->core.dropGrad(name);
    }
  });
}

gradstep_status gradstep_set_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).setAnySparseGrad(caller.text(name, "name"), indices(caller, rows),
                                            gradRowsOf(caller, grad_rows));
  });
}

gradstep_status gradstep_add_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).addAnySparseGrad(caller.text(name, "name"), indices(caller, rows),
                                            gradRowsOf(caller, grad_rows));
  });
}

gradstep_status gradstep_catch_up(gradstep_optimizer* optimizer, const char* name,
                                  const DLTensor* rows) {
  return guarded(__func__, [&](const Caller& caller) {
    UntypedOptimizer& core = caller.core(optimizer);
    name != nullptr ? core.catchUpAny(name, indices(caller, rows)) : core.catchUp();
  });
}

gradstep_status gradstep_state_name(const gradstep_optimizer* optimizer, const char* name,
                                    size_t index, const char** state) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(state, "state") =
        lentAt(caller.core(optimizer).stateNames(caller.text(name, "name")), index);
  });
}

gradstep_status gradstep_state(const gradstep_optimizer* optimizer, const char* name,
                               const char* state, DLManagedTensor** tensor) {
  return guarded(__func__, [&](const Caller& caller) {
    const Parameter& parameter = parameterOf(caller, optimizer, name);
    const KeptState& kept = parameter.currentState(caller.function(), caller.text(state, "state"));
    caller.at(tensor, "tensor") = nullptr;
    if (!holdsBlocks(viewOf(kept.matrix)))
      *tensor = exported(kept.matrix, shapeOfState(parameter, kept));
  });
}

gradstep_status gradstep_read_state(const gradstep_optimizer* optimizer, const char* name,
                                    const char* state, DLManagedTensor** tensor) {
  return guarded(__func__, [&](const Caller& caller) {
    const Parameter& parameter = parameterOf(caller, optimizer, name);
    const KeptState& kept = parameter.currentState(caller.function(), caller.text(state, "state"));
    const ElementType type = viewOf(kept.matrix).type == ElementType::kDouble ? ElementType::kDouble
                                                                              : ElementType::kFloat;
    caller.at(tensor, "tensor") = nullptr;
    *tensor =
        exported(optimizer->core.readAnyState(name, state, type), shapeOfState(parameter, kept));
  });
}

gradstep_status gradstep_write_state(gradstep_optimizer* optimizer, const char* name,
                                     const char* state, const DLTensor* numbers) {
  return guarded(__func__, [&](const Caller& caller) {
    const Parameter& parameter = parameterOf(caller, optimizer, name);
    const KeptState& kept = parameter.currentState(caller.function(), caller.text(state, "state"));
    const TensorOptions form{shapeOfState(parameter, kept)};
    const AnyMatrix given = matrixLike(caller, form, numbers, state, name);
    const AnyMatrix& like = kept.declared.per == Per::kElement ? parameter.value : kept.matrix;
    const bool fits = given.getHeight() == like.getHeight();
    optimizer->core.writeAnyState(
        name, state, fits ? given : reshapeMatrix(given, like.getHeight(), like.getWidth()));
  });
}

gradstep_status gradstep_state_bytes(const gradstep_optimizer* optimizer, size_t* bytes) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(bytes, "bytes") = caller.core(optimizer).stateBytes();
  });
}
