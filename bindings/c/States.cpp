// The C calls on the state of parameters.

#include "gradstep/bindings/c/Tensors.h"
#include "gradstep/utils/detail/Random.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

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

StoredNumbers storedOf(const Caller& caller, const gradstep_stored* pointer,
                       std::string_view argument) {
  const gradstep_stored& given = caller.at(pointer, argument);
  StoredNumbers numbers{.array = rowMajorTensor(caller, given.array, argument).matrix,
                        .nonNegative = given.non_negative != 0};
  if (given.side != nullptr) numbers.side = rowMajorTensor(caller, given.side, "side").matrix;
  return numbers;
}

}  // namespace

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

gradstep_status gradstep_convert_numbers(const gradstep_stored* to, const gradstep_stored* from) {
  return guarded(__func__, [&](const Caller& caller) {
    convertNumbers(storedOf(caller, to, "to"), storedOf(caller, from, "from"));
  });
}

gradstep_status gradstep_survey(int (*describe)(void* object, DLTensor* tensor), size_t count,
                                void* const* objects, const char* const* hints, void** addresses,
                                uint64_t* digest) {
  return guarded(__func__, [&](const Caller& caller) {
    uint64_t& hash = caller.at(digest, "digest") = 0;
    const auto mix = [&hash](int64_t number) {
      hash = randomBits(hash, static_cast<uint64_t>(number));
    };
    for (size_t i = 0; i < count; ++i) {
      // The step has pushed the objects out of the cache, and `describe` would wait for each in
      // turn.
      constexpr size_t kAhead = 4;
      for (size_t k = 0; hints != nullptr && i + kAhead < count && k < 8; ++k)
        __builtin_prefetch(hints[2 * (i + kAhead) + k / 4] + k % 4 * 64);
      DLTensor tensor{};
      if (caller.at(describe, "describe")((&caller.at(objects, "objects"))[i], &tensor) != 0)
        caller.refuse({"object ", i, " could not be described"});
      (&caller.at(addresses, "addresses"))[i] =
          static_cast<char*>(tensor.data) + tensor.byte_offset;
      mix(bitCast<int64_t>(tensor.device));
      mix(int64_t{tensor.ndim} << 32 | bitCast<uint32_t>(tensor.dtype));
      for (int axis = 0; axis < tensor.ndim; ++axis) {
        mix(tensor.shape[axis]);
        if (tensor.strides != nullptr) mix(tensor.strides[axis]);
      }
    }
  });
}
