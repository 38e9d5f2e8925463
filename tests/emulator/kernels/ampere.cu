// cp.async, ldmatrix and mma.sync. `omitted` names a statement to leave out.

// C[32][16] = A[32][depth] B[depth][16], in three stages of depth 16, by two warps. The rows of A
// are 64 apart.
extern "C" __global__ void pipelined(const half* A, const half* B, float* C, int depth, int omitted) {
  extern __shared__ __align__(1024) unsigned char te_shared[];
  half* tiles = (half*)te_shared;
  const int thread = threadIdx.x, lane = thread % 32, steps = (depth + 15) / 16;
  __align__(4) half a[8], b[8];
  float c[8] = {};
  for (int step = -2; step < steps; ++step) {
    if (step >= 0) {
      if (omitted == 1) te_copy_wait<2>();
      else if (omitted != 2) te_copy_wait<1>();
      if (omitted != 3) __syncthreads();
    }
    half* next = tiles + (step + 2) % 3 * 768;
    const int k = 16 * (step + 2) + thread % 2 * 8, row = 16 * (step + 2) + thread / 4;
    te_copy_async<16>(next + 8 * thread, A + thread / 2 * 64 + k, 2 * max(0, min(8, depth - k)));
    te_copy_async<8>(next + 512 + 4 * thread, B + row * 16 + thread % 4 * 4, row < depth ? 8 : 0);
    if (omitted != 4) te_copy_commit();
    if (step < 0) continue;
    const half* tile = tiles + (step + (omitted == 5)) % 3 * 768 + lane % 16 * 16 + lane / 16 * 8;
    te_load_matrices<false>(a, a + 2, a + 4, a + 6, tile + thread / 32 * 256 + (omitted == 6));
    te_load_matrices<true>(b, b + 2, b + 4, b + 6, tile + 512);
    if (omitted == 7 && lane == 9) return;
#pragma unroll
    for (int n = 0; n < 2; ++n)
      te_mma(c + 2 * n, c + 4 + 2 * n, a, a + 2, a + 4, a + 6, b + 4 * n, b + 4 * n + 2);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i)
    C[(thread / 32 * 16 + i / 4 * 8 + lane / 4) * 16 + i / 2 % 2 * 8 + lane % 4 * 2 + i % 2] = c[i];
}

// One product, of the registers as they are given: 4 of A, 2 of B and 4 of C for each lane.
template <typename A, typename B, typename Sum>
__device__ void multiply(const unsigned* As, const unsigned* Bs, Sum* Cs) {
  const A* a = (const A*)(As + 4 * threadIdx.x);
  const B* b = (const B*)(Bs + 2 * threadIdx.x);
  const int word = 4 / sizeof(A);
  Sum* c = Cs + 4 * threadIdx.x;
  te_mma(c, c + 2, a, a + word, a + 2 * word, a + 3 * word, b, b + word);
}

extern "C" __global__ void products(const unsigned* A, const unsigned* B, unsigned* C, int types) {
  if (types == 0) multiply<half, half>(A, B, (float*)C);
  if (types == 1) multiply<signed char, signed char>(A, B, (int*)C);
  if (types == 2) multiply<unsigned char, signed char>(A, B, (int*)C);
  if (types == 3) multiply<signed char, unsigned char>(A, B, (int*)C);
  if (types == 4) multiply<unsigned char, unsigned char>(A, B, (int*)C);
#if __CUDA_ARCH__ >= 800
  if (types == 5) multiply<__nv_bfloat16, __nv_bfloat16>(A, B, (float*)C);
  if (types == 6) multiply<float, float>(A, B, (float*)C);
#endif
}

// The registers that each lane gets from 32 rows of 16 bytes.
extern "C" __global__ void matrices(const unsigned* Rows, unsigned* Loaded, int transposed) {
  __shared__ __align__(16) unsigned rows[128];
  for (int i = threadIdx.x; i < 128; i += 32) te_copy_async<4>(rows + i, Rows + i, 4);
  te_copy_commit();
  te_copy_wait<0>();
  __syncwarp();
  unsigned* r = Loaded + 4 * threadIdx.x;
  if (transposed) te_load_matrices<true>(r, r + 1, r + 2, r + 3, rows + 4 * threadIdx.x);
  else te_load_matrices<false>(r, r + 1, r + 2, r + 3, rows + 4 * threadIdx.x);
}

// Sums within each quad, and only in every other one.
extern "C" __global__ void quads(float* X) {
  const unsigned lane = threadIdx.x % 32, quad = 0xfu << (lane & 28);
  if (lane & 4) return;
  float x = X[threadIdx.x];
  x += __shfl_xor_sync(quad, x, 1);
  X[threadIdx.x] = x + __shfl_xor_sync(quad, x, 2);
}
