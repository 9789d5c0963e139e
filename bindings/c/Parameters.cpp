// The C calls on parameters, their gradients and their state.

#include "gradstep/bindings/c/Tensors.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

ParameterOptions optionsOf(const Caller& caller, const gradstep_optimizer* optimizer,
                           const char* name) {
  return caller.core(optimizer).options(caller.text(name, "name"));
}

/// A matrix knows nothing of shapes or orders, so only here can these be seen to differ.
template <class Options>
AnyMatrix matrixLike(const Caller& caller, const Options& value, const DLTensor* tensor,
                     std::string_view argument, std::string_view name) {
  Tensor other = floatingTensor(caller, tensor, argument);
  if (other.options.shape != value.shape || other.options.order != value.order) {
    caller.refuse({argument, " of ", inQuotes(name), " must have the shape ", textOf(value.shape),
                   ", with its axes in the order of the value's"});
  }
  return std::move(other.matrix);
}

std::optional<AnyMatrix> gradientOf(const Caller& caller, const Tensor& value, const DLTensor* grad,
                                    std::string_view name) {
  if (grad == nullptr) return std::nullopt;
  return matrixLike(caller, value.options, grad, "grad", name);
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

AnyMatrix arrayOf(const Caller& caller, const gradstep_optimizer* optimizer, const char* name,
                  const char* state) {
  return caller.core(optimizer).anyState(caller.text(name, "name"), caller.text(state, "state"));
}

/// A tensor of the state's shape, as a matrix of its height and width.
AnyMatrix matrixForState(const Caller& caller, const gradstep_optimizer* optimizer,
                         const char* name, const char* state, const DLTensor* tensor) {
  const AnyMatrix like = arrayOf(caller, optimizer, name, state);
  const Shape shape = optimizer->core.stateShape(name, state);
  const Tensor given = rowMajorTensor(caller, tensor, state);
  if (given.options.shape != shape)
    caller.refuse({state, " of ", inQuotes(name), " must have the shape ", textOf(shape)});
  const bool fits = given.matrix.getHeight() == like.getHeight();
  return fits ? given.matrix : reshapeMatrix(given.matrix, like.getHeight(), like.getWidth());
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
    ParameterOptions chosen;
    readOptions(caller, options, chosen, sparse);
    chosen.group = groupOf(group);
    chosen.shape = tensor.options.shape;
    chosen.scalar = tensor.options.scalar;
    chosen.order = tensor.options.order;
    if (sparse && gradient) caller.refuse({"a sparse table takes no grad"});
    const bool goesByRows = core.algorithm(chosen.group).neighbours() == Neighbours::kMatrix;
    if ((goesByRows && chosen.order == Order::kTransposed) ||
        (sparse && chosen.order != Order::kRowMajor))
      caller.refuse({inQuotes(name), " is stepped by its rows, so it must be row-major"});
    if (gradient) return core.add(name, tensor.matrix, *gradient, chosen);
    sparse ? core.addSparse(name, tensor.matrix, chosen)
           : core.addWithoutGrad(name, tensor.matrix, chosen);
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
    optimizer->core.setValue(name, matrixLike(caller, own, value, "value", name));
  });
}

gradstep_status gradstep_set_options(gradstep_optimizer* optimizer, const char* name,
                                     const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    ParameterOptions chosen = optionsOf(caller, optimizer, name);
    const bool isTable = optimizer->core.isSparse(name);
    bool sparse = isTable;
    readOptions(caller, options, chosen, sparse);
    if (sparse != isTable) caller.refuse({"sparse was fixed when ", inQuotes(name), " was added"});
    optimizer->core.setOptions(name, chosen);
  });
}

gradstep_status gradstep_set_grads(gradstep_optimizer* optimizer, size_t count,
                                   const char* const* names, const DLTensor* const* grads) {
  return guarded(__func__, [&](const Caller& caller) {
    for (size_t i = 0; i < count; ++i) {
      const char* const name = (&caller.at(names, "names"))[i];
      const DLTensor* const grad = (&caller.at(grads, "grads"))[i];
      const ParameterOptions own = optionsOf(caller, optimizer, name);
      grad != nullptr ? optimizer->core.setGrad(name, matrixLike(caller, own, grad, "grad", name))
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
    const AnyMatrix array = arrayOf(caller, optimizer, name, state);
    const ElementType type = array.elementType();
    caller.at(tensor, "tensor") = nullptr;
    if (type != ElementType::kUint8 && type != ElementType::kInt16)
      *tensor = exported(array, optimizer->core.stateShape(name, state));
  });
}

gradstep_status gradstep_state_array(const gradstep_optimizer* optimizer, const char* name,
                                     const char* state, DLManagedTensor** tensor) {
  return guarded(__func__, [&](const Caller& caller) {
    const AnyMatrix array = arrayOf(caller, optimizer, name, state);
    caller.at(tensor, "tensor") = nullptr;
    *tensor = exported(array, optimizer->core.stateShape(name, state));
  });
}

gradstep_status gradstep_set_state(gradstep_optimizer* optimizer, const char* name,
                                   const char* state, const DLTensor* array) {
  return guarded(__func__, [&](const Caller& caller) {
    const AnyMatrix matrix = matrixForState(caller, optimizer, name, state, array);
    optimizer->core.setState(name, state, matrix);
  });
}

gradstep_status gradstep_read_state(const gradstep_optimizer* optimizer, const char* name,
                                    const char* state, DLManagedTensor** tensor) {
  return guarded(__func__, [&](const Caller& caller) {
    const bool isDouble =
        arrayOf(caller, optimizer, name, state).elementType() == ElementType::kDouble;
    const Optimizer& core = optimizer->core;
    caller.at(tensor, "tensor") = nullptr;
    *tensor =
        exported(core.readState(name, state, isDouble ? ElementType::kDouble : ElementType::kFloat),
                 core.stateShape(name, state));
  });
}

gradstep_status gradstep_write_state(gradstep_optimizer* optimizer, const char* name,
                                     const char* state, const DLTensor* numbers) {
  return guarded(__func__, [&](const Caller& caller) {
    const AnyMatrix matrix = matrixForState(caller, optimizer, name, state, numbers);
    optimizer->core.writeState(name, state, matrix);
  });
}

gradstep_status gradstep_state_bytes(const gradstep_optimizer* optimizer, size_t* bytes) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(bytes, "bytes") = caller.core(optimizer).stateBytes();
  });
}
