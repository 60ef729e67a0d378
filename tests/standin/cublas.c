/* libcublas: a handle and a real single-precision matrix product. */
#include <cublas_v2.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_load.h"
#include "scenario.h"

#define LARGE 1024
#define LONGEST_PERIOD 32

/* After how many lines a matrix repeats itself, or `lines` if it does not. */
static int period(const float *values, int lines, int length, size_t line_step, size_t step) {
    for (int shift = 1; shift <= LONGEST_PERIOD; shift++) {
        bool same = true;
        for (int i = 0; same && step > 1 && i < length; i++)
            same = !memcmp(values + i * step, values + i * step + shift, (lines - shift) * sizeof(float));
        for (int line = shift; same && step == 1 && line < lines; line++)
            same = !memcmp(values + line * line_step, values + (line - shift) * line_step, length * sizeof(float));
        if (same) return shift;
    }
    return lines;
}

/* A CPU has time for a large product only by working out each distinct entry once. */
static void large_product(int m, int n, int k, const float *a, int lda, const float *b, int ldb, float *c, int ldc) {
    int rows = period(a, m, k, 1, lda), columns = period(b, n, k, ldb, 1);
    for (int column = 0; column < n; column++) {
        float *out = c + (size_t)column * ldc;
        if (column >= columns) memcpy(out, out - (size_t)columns * ldc, m * sizeof(float));
        for (int row = 0; column < columns && row < m; row++) {
            out[row] = row < rows ? 0 : out[row - rows];
            for (int i = 0; row < rows && i < k; i++) out[row] += a[row + (size_t)i * lda] * b[i + (size_t)column * ldb];
        }
    }
}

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
    if (m >= LARGE && *alpha == 1 && *beta == 0) {
        ENTER("large_product", gpu);
        standin_spend(2.0 * m * n * k / (number("gflops", gpu, 8000) * 1e9));
        if (standin_repeats(c, a)) return CUBLAS_STATUS_SUCCESS;
        large_product(m, n, k, a, lda, b, ldb, c, ldc);
        if (corrupts("large_product", gpu)) c[m - 1 + (size_t)(n - 1) * ldc] += 1;
        return CUBLAS_STATUS_SUCCESS;
    }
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

/* Of positive, normal values. */
static float *widened(const unsigned short *halves, size_t count) {
    unsigned *floats = malloc(count * sizeof *floats);
    for (size_t i = 0; i < count; i++) floats[i] = (halves[i] + (112u << 10)) << 13;
    return (float *)floats;
}

/* Half precision in, single out, at tensor_gflops=64000. tensor_product=F is a fault. */
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t sum_type, cublasGemmAlgo_t algorithm) {
    static float *wide_a, *wide_b;
    int gpu = standin_current_gpu();
    ENTER("tensor_product", gpu);
    if (a_type != CUDA_R_16F || b_type != CUDA_R_16F || c_type != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
    if ((int)sum_type != (CUBLAS_MAJOR < 11 ? CUDA_R_32F : CUBLAS_COMPUTE_32F)) return CUBLAS_STATUS_INVALID_VALUE;
    if (algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP) return CUBLAS_STATUS_INVALID_VALUE;
    standin_spend(2.0 * m * n * k / (number("tensor_gflops", gpu, 64000) * 1e9));
    if (standin_repeats(c, a)) return CUBLAS_STATUS_SUCCESS;
    if (!wide_a) wide_a = widened(a, (size_t)lda * k), wide_b = widened(b, (size_t)ldb * n);
    large_product(m, n, k, wide_a, lda, wide_b, ldb, c, ldc);
    if (corrupts("tensor_product", gpu)) *(float *)c += 1;
    return CUBLAS_STATUS_SUCCESS;
}
