/* libcublas: a handle and a real single-precision matrix product. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "scenario.h"

int standin_current_gpu(void);

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
    *value = type == MAJOR_VERSION ? CUBLAS_MAJOR : 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    int gpu = standin_current_gpu();
    if (gpu == NO_GPU) return CUBLAS_STATUS_NOT_INITIALIZED;
    ENTER("cublasCreate", gpu);
    *handle = malloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                              int k, const float *alpha, const float *a, int lda, const float *b, int ldb,
                              const float *beta, float *c, int ldc) {
    int gpu = standin_current_gpu();
    ENTER("cublasSgemm", gpu);
    if (op_a != CUBLAS_OP_N || op_b != CUBLAS_OP_N) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (lda < m || ldb < k || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
    for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
            float sum = 0, *out = &c[row + column * ldc];
            for (int i = 0; i < k; i++) sum += a[row + i * lda] * b[i + column * ldb];
            *out = *alpha * sum + (*beta ? *beta * *out : 0);
        }
    if (corrupts("cublasSgemm", gpu)) c[m - 1 + (n - 1) * ldc] += 100;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    *mode = CUBLAS_DEFAULT_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t *mode) {
    *mode = CUBLAS_POINTER_MODE_HOST;
    return CUBLAS_STATUS_SUCCESS;
}
