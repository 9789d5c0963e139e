// The C calls on p-norms.

#include "gradstep/bindings/c/Tensors.h"
#include "gradstep/matrix/detail/Operands.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

PNormOptions optionsFor(const Caller& caller, const Tensor& x, const gradstep_setting* list) {
  PNormOptions options{.dims = x.options.scalar ? Shape{1} : x.options.shape};
  int64_t axis = options.axis;
  readList(caller, list,
           {{"porder", &options.porder}, {"axis", &axis}, {"epsilon", &options.epsilon}});
  options.axis = static_cast<int>(axis);
  if (options.axis != axis) caller.refuse({"axis ", axis, " is out of range"});
  return options;
}

AnyMatrix ofTypeOf(const Caller& caller, const Tensor& x, const DLTensor* tensor,
                   std::string_view argument) {
  AnyMatrix matrix = rowMajorTensor(caller, tensor, argument).matrix;
  const ElementType type = viewOf(x.matrix).type;
  if (viewOf(matrix).type != type)
    caller.refuse({argument, " must be ", nameOf(type), ", as x is"});
  return matrix;
}

}  // namespace

gradstep_status gradstep_p_norm(const DLTensor* out, const DLTensor* x,
                                const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    const Tensor input = rowMajorTensor(caller, x, "x");
    runPNorm(ofTypeOf(caller, input, out, "out"), input.matrix, optionsFor(caller, input, options));
  });
}

gradstep_status gradstep_p_norm_grad(const DLTensor* dx, const DLTensor* x, const DLTensor* out,
                                     const DLTensor* dout, const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    const Tensor input = rowMajorTensor(caller, x, "x");
    runPNormGrad(ofTypeOf(caller, input, dx, "dx"), input.matrix,
                 ofTypeOf(caller, input, out, "out"), ofTypeOf(caller, input, dout, "dout"),
                 optionsFor(caller, input, options));
  });
}
