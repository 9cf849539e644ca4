#include <cublasLt.h>
#include <cudnn_graph.h>

#include "stand_in.h"

namespace stand_in {

// cuBLAS. Its handle is null, so that the real library refuses the calls that are missing here.

STAND_IN(cublasCreate_v2, void** out) { return give(out, nullptr); }
STAND_IN(cublasGetMathMode, Unused, cublasMath_t* out) { return give(out, CUBLAS_DEFAULT_MATH); }
STAND_IN(cublasGetPointerMode_v2, Unused, cublasPointerMode_t* out) { return give(out, CUBLAS_POINTER_MODE_HOST); }
IGNORED(cublasDestroy_v2)
IGNORED(cublasSetMathMode)
IGNORED(cublasSetPointerMode_v2)
IGNORED(cublasSetStream_v2)
IGNORED(cublasSetWorkspace_v2)
COUNTED(cublasSgemm_v2, gemms)
COUNTED(cublasDgemm_v2, gemms)
COUNTED(cublasSgemmEx, gemms)
COUNTED(cublasGemmEx, gemms)
COUNTED(cublasSgemmStridedBatched, gemms)
COUNTED(cublasDgemmStridedBatched, gemms)
COUNTED(cublasGemmStridedBatchedEx, gemms)
COUNTED(cublasCgemm_v2, gemms)
COUNTED(cublasZgemm_v2, gemms)
COUNTED(cublasCgemmStridedBatched, gemms)
COUNTED(cublasZgemmStridedBatched, gemms)
COUNTED(cublasSgemv_v2, gemms)
COUNTED(cublasDgemv_v2, gemms)
COUNTED(cublasSdot_v2, gemms)
COUNTED(cublasDdot_v2, gemms)
COUNTED(cublasDotEx, gemms)
COUNTED(cublasLtMatmul, gemms)
STAND_IN(cublasLtMatmulAlgoGetHeuristic, Unused, Unused, Unused, Unused, Unused, Unused, Unused, int,
         cublasLtMatmulHeuristicResult_t* results, int* found) {
  return give(results, cublasLtMatmulHeuristicResult_t{}) + give(found, 1);
}

// cuFFT. No plan needs a workspace.

STAND_IN(cufftCreate, int* out) { return give(out, 1); }
STAND_IN(cufftXtMakePlanMany, int, int, Unused, Unused, int64_t, int64_t, int, Unused, int64_t, int64_t, int, int64_t,
         size_t* workspace) {
  return give(workspace, 0);
}
IGNORED(cufftDestroy)
IGNORED(cufftSetAutoAllocation)
IGNORED(cufftSetStream)
IGNORED(cufftSetWorkArea)
COUNTED(cufftXtExec, launches)

// cuDNN. Every problem has one engine, with no knobs, no caveats and no workspace.

STAND_IN(cudnnCreate, void** out) { return give(out, new_handle()); }
STAND_IN(cudnnGetStream, Unused, void** out) { return give(out, nullptr); }
IGNORED(cudnnSetStream)
IGNORED(cudnnDestroy)
STAND_IN(cudnnBackendCreateDescriptor, int, void** out) { return give(out, new_handle()); }
IGNORED(cudnnBackendDestroyDescriptor)
IGNORED(cudnnBackendSetAttribute)
IGNORED(cudnnBackendFinalize)
STAND_IN(cudnnBackendGetAttribute, Unused, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
         int64_t room, int64_t* found, void* values) {
  if (type == CUDNN_TYPE_INT64) {
    if (room > 0) give(static_cast<int64_t*>(values), name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
    return give(found, 1);
  }
  return give(found, name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE);
}
COUNTED(cudnnBackendExecute, launches)
STAND_IN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Unused, int, int, Unused, Unused, Unused, Unused,
         Unused, size_t* out) {
  return give(out, 0);
}
STAND_IN(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Unused, int, int, Unused, Unused, Unused, Unused, Unused,
         Unused, Unused, size_t* out) {
  return give(out, 0);
}
STAND_IN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, Unused, int, int, Unused, Unused, size_t* out) {
  return give(out, 0);
}
COUNTED(cudnnBatchNormalizationForwardTrainingEx, launches)
COUNTED(cudnnBatchNormalizationForwardInference, launches)
COUNTED(cudnnBatchNormalizationBackwardEx, launches)
// These open the way to recurrent layers, CTC and grid sampling, where the real library would follow the false handle.
RETURNS(cudnnCreateDropoutDescriptor, CUDNN_STATUS_NOT_SUPPORTED)
RETURNS(cudnnDropoutGetStatesSize, CUDNN_STATUS_NOT_SUPPORTED)
RETURNS(cudnnCreateCTCLossDescriptor, CUDNN_STATUS_NOT_SUPPORTED)
RETURNS(cudnnCreateSpatialTransformerDescriptor, CUDNN_STATUS_NOT_SUPPORTED)

}  // namespace stand_in
