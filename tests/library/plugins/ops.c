// The op Scale: y = x * factor. -DOP_ONLY and -DKERNEL_ONLY make half of it; -DSPEC=... changes its input.
#include <stdlib.h>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

#ifndef SPEC
#define SPEC "x: float"
#endif

static void* create(TF_OpKernelConstruction* construction) {
  float* factor = (float*)calloc(1, sizeof(float));
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloat(construction, "factor", factor, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return factor;
}

static void compute(void* factor, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  int64_t sizes[32];
  for (int at = 0; at < TF_NumDims(x); at++) sizes[at] = TF_Dim(x, at);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, sizes, TF_NumDims(x), TF_TensorByteSize(x), status);
  for (int64_t at = 0; at < TF_TensorElementCount(x); at++)
    ((float*)TF_TensorData(y))[at] = ((float*)TF_TensorData(x))[at] * *(float*)factor;
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

static void destroy(void* factor) { free(factor); }

__attribute__((constructor)) static void register_scale(void) {
  TF_Status* status = TF_NewStatus();
#ifndef KERNEL_ONLY
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Scale");
  TF_OpDefinitionBuilderAddInput(op, SPEC);
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "factor: float = 2.0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
#endif
#ifndef OP_ONLY
  TF_RegisterKernelBuilder("Scale", TF_NewKernelBuilder("Scale", "CPU", create, compute, destroy), status);
#endif
  TF_DeleteStatus(status);
}
