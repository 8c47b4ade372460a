// A user's own op named PrintIdentity: float32 only, not stateful, with no gradient and its own output.

#include <cstdio>

#include "op/c_api.h"

namespace {

using namespace tfnb::op;

const CApi tf;

void compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = tf.NewStatus();
  TF_Tensor* input = nullptr;
  tf.GetInput(context, 0, &input, status);
  tf.SetOutput(context, 0, input, status);
  tf.DeleteTensor(input);
  tf.DeleteStatus(status);
  std::puts("the user's op");
  std::fflush(stdout);
}

[[maybe_unused]] const bool registered = [] {
  TF_Status* status = tf.NewStatus();
  TF_OpDefinitionBuilder* op = tf.NewOpDefinitionBuilder("PrintIdentity");
  tf.OpDefinitionBuilderAddInput(op, "data: T");
  tf.OpDefinitionBuilderAddOutput(op, "out: T");
  for (const char* attribute : {"T: {float}", "msg: string", "filename: string", "hash: bool"}) {
    tf.OpDefinitionBuilderAddAttr(op, attribute);
  }
  tf.RegisterOpDefinition(op, status);
  tf.RegisterKernelBuilder("PrintIdentity",
                           tf.NewKernelBuilder("PrintIdentity", "CPU", nullptr, compute, nullptr), status);
  tf.DeleteStatus(status);
  return true;
}();

}  // namespace
