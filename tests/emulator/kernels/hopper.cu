// wgmma, mbarriers and tile loads. `omitted` names a statement to leave out.
// nvcc sees only the right kernels, since ptxas would object to the others.
#ifdef __CUDACC__
#define OMITTED 0
#else
#define OMITTED omitted
#endif

// C[64][64] = A[64][depth] B[depth][64], by one warpgroup, in three stages of cp.async. A goes
// through registers if `in_registers`.
template <bool in_registers>
__device__ __forceinline__ void copied(const half* A, const half* B, float* C, int depth, int omitted) {
  extern __shared__ __align__(1024) unsigned char stages[];
  const int thread = threadIdx.x, lane = thread % 32;
  float c[32] = {};
  __align__(4) half a[8];
  for (int step = -1; step < depth / 16; ++step) {
    if (step >= 0) {
      if (OMITTED != 1) te_copy_wait<0>();
      if (OMITTED != 2 && OMITTED != 3) te_fence_proxy();
      if (OMITTED != 4) __syncthreads();
      if (OMITTED == 3) te_fence_proxy();
    }
    if (16 * step + 16 < depth) {
      unsigned char* next = stages + (step + 1) % 3 * 4096;
      const int k = 16 * step + 16, row = thread / 8;
      te_copy_async<16>(next + 16 * (thread ^ thread / 8 % 2), A + thread / 2 * depth + k + thread % 2 * 8, 16);
      te_copy_async<16>(next + 2048 + 16 * (thread ^ row % 8), B + (k + row) * 64 + thread % 8 * 8, 16);
      te_copy_commit();
    }
    if (step < 0) continue;
    const unsigned char* tile = stages + step % 3 * 4096;
    const unsigned long long b = te_descriptor(tile + 2048 + (OMITTED == 5) * 128, 2048, 1024, 128);
    const int chunk = (thread / 32 * 16 + lane % 16) * 2 + lane / 16;
    if (in_registers && OMITTED != 6)
      te_load_matrices<false>(a, a + 2, a + 4, a + 6, tile + 16 * (chunk ^ chunk / 8 % 2));
    if (in_registers) te_hold<4>(a);
    te_hold<32>(c);
    if (OMITTED != 7) te_wgmma_fence();
    if (in_registers && OMITTED == 6)
      te_load_matrices<false>(a, a + 2, a + 4, a + 6, tile + 16 * (chunk ^ chunk / 8 % 2));
    if (in_registers) te_wgmma_registers<half, 64, 1>(c, c + 16, a, a + 2, a + 4, a + 6, b);
    else if (OMITTED != 8 || thread < 96)
      te_wgmma<half, 64, 0, 1>(c, c + 16, te_descriptor(tile, 16, 256, 32), b);
    if (OMITTED != 9) te_wgmma_commit();
    if (in_registers && OMITTED != 10) te_wgmma_wait<0>();
    else if (OMITTED != 11) te_wgmma_wait<1>();
    if (in_registers) te_hold<4>(a);
  }
  if (OMITTED != 12) te_wgmma_wait<0>();
  te_hold<32>(c);
#pragma unroll
  for (int i = 0; i < 32; ++i)
    C[(thread / 32 * 16 + i / 16 * 8 + lane / 4) * 64 + i % 16 / 2 * 8 + lane % 4 * 2 + i % 2] = c[i];
}

extern "C" __global__ void from_shared(const half* A, const half* B, float* C, int depth, int omitted) {
  copied<false>(A, B, C, depth, omitted);
}

extern "C" __global__ void from_registers(const half* A, const half* B, float* C, int depth, int omitted) {
  copied<true>(A, B, C, depth, omitted);
}

// C[rows][256] = A[rows][depth] B[depth][256]. Each block has 128 rows, two warpgroups that
// consume two stages, and a warp that produces them.
extern "C" __global__ void __launch_bounds__(288)
specialized(const __nv_bfloat16* A, const __nv_bfloat16* B, float* C, unsigned char* Maps, int rows, int depth, int omitted) {
  extern __shared__ __align__(1024) unsigned char te_shared[];
  __shared__ __align__(128) unsigned char staging[128];
  __shared__ unsigned long long full[2];
  __shared__ unsigned long long empty[2];
  const int thread = threadIdx.x, lane = thread % 32, steps = (depth + 63) / 64;
  if (thread == 0) {
    for (int i = 0; i < 2; ++i) te_barrier_init(full + i, 1), te_barrier_init(empty + i, 8);
    if (OMITTED != 1) te_fence_proxy();
  }
  if (OMITTED != 2) __syncthreads();
  if (thread >= 256) {
    unsigned char* maps = Maps + 256 * blockIdx.x;
    if (lane == 0) {
      te_map_start<2, 2, 128>(staging, A);
      te_map_dimension<0>(staging, depth, 64, 0);
      te_map_dimension<1>(staging, rows, 128, 2ll * depth);
    }
    te_map_publish(maps, staging);
    if (lane == 0) {
      te_map_start<2, 3, 128>(staging, B);
      te_map_dimension<0>(staging, 64, 64, 0);
      te_map_dimension<1>(staging, depth, 64, 512);
      te_map_dimension<2>(staging, 4, 4, 128);
    }
    if (OMITTED != 3) te_map_publish(maps + 128, staging);
    if (lane != 0) return;
    for (int step = 0; step < steps; ++step) {
      unsigned char* tile = te_shared + step % 2 * 49152;
      if (OMITTED != 4) te_barrier_wait(empty + step % 2, step / 2 % 2 ^ 1);
      if (OMITTED != 5) te_barrier_expect(full + step % 2, OMITTED == 6 ? 16384 : OMITTED == 7 ? 49168 : 49152);
      te_load_tile<2>(tile, maps, full + step % 2, 64 * step, 128 * blockIdx.x);
      te_load_tile<3>(tile + 16384, maps + 128, full + step % 2, 0, 64 * step, 0);
    }
    return;
  }
  float c[128] = {};
  for (int step = 0; step < steps; ++step) {
    const unsigned char* tile = te_shared + step % 2 * 49152;
    if (OMITTED != 8 && (OMITTED != 9 || thread < 224)) te_barrier_wait(full + step % 2, step / 2 % 2);
    te_hold<128>(c);
    te_wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k)
      te_wgmma<__nv_bfloat16, 256, 0, 1>(c, c + 64,
          te_descriptor(tile + thread / 128 * 8192, 16, 1024, 128) + 2 * k,
          te_descriptor(tile + 16384, 8192, 1024, 128) + 128 * k);
    te_wgmma_commit();
    if (OMITTED != 10) te_wgmma_wait<1>();
    if (step > 0 && lane == 0 && OMITTED != 11) te_barrier_arrive(empty + (step - 1) % 2);
    if (OMITTED == 10) te_wgmma_wait<1>();
  }
  te_wgmma_wait<0>();
  te_hold<128>(c);
#pragma unroll
  for (int i = 0; i < 128; ++i) {
    const int row = 128 * blockIdx.x + thread / 32 * 16 + i / 64 * 8 + lane / 4;
    if (row < rows) C[row * 256 + i % 64 / 2 * 8 + lane % 4 * 2 + i % 2] = c[i];
  }
}

// Warp 0 hands rows of X to two other warps by plain accesses, and each of those sums them.
extern "C" __global__ void handed(const float* X, float* Sums, int rows, int omitted) {
  __shared__ float row[32];
  __shared__ unsigned long long barriers[2];
  const int thread = threadIdx.x, lane = thread % 32;
  if (thread == 0) te_barrier_init(barriers, 32), te_barrier_init(barriers + 1, 2);
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < rows; ++i) {
    if (thread < 32) {
      te_barrier_wait(barriers + 1, i % 2 ^ 1);
      if (OMITTED != 1) row[lane] = X[32 * i + lane];
      te_barrier_arrive(barriers);
      if (OMITTED == 1) row[lane] = X[32 * i + lane];
    } else {
      if (lane == 0) te_barrier_wait(barriers, i % 2);
      __syncwarp();
      sum += row[lane];
      if (OMITTED != 2) __syncwarp();
      if (lane == 0) te_barrier_arrive(barriers + 1);
      if (OMITTED == 3 && thread == 64) sum += row[0];
    }
  }
  if (thread >= 32) Sums[thread - 32] = sum;
}

// C[64][8] = A[64][64] A[8][64]^T in one stage, which a consumer also fills.
extern "C" __global__ void unspecialized(const half* A, float* C, unsigned char* Map) {
  __shared__ __align__(256) half tile[1024];
  __shared__ __align__(128) unsigned char staging[128];
  __shared__ unsigned long long barriers[2];
  const int thread = threadIdx.x, lane = thread % 32;
  if (thread == 0) {
    te_map_start<2, 2, 32>(staging, A);
    te_map_dimension<0>(staging, 64, 16, 0);
    te_map_dimension<1>(staging, 64, 64, 128);
    te_barrier_init(barriers, 1), te_barrier_init(barriers + 1, 4);
    te_fence_proxy();
  }
  if (thread < 32) te_map_publish(Map, staging);
  __syncthreads();
  float c[4] = {};
  __align__(4) half a[8];
  for (int step = 0; step < 4; ++step) {
    if (thread == 0) {
      te_barrier_wait(barriers + 1, step % 2 ^ 1);
      te_barrier_expect(barriers, 2048);
      te_load_tile<2>(tile, Map, barriers, 16 * step, 0);
    }
    te_barrier_wait(barriers, step % 2);
    const int chunk = (thread / 32 * 16 + lane % 16) * 2 + lane / 16;
    te_load_matrices<false>(a, a + 2, a + 4, a + 6, tile + 8 * (chunk ^ chunk / 8 % 2));
    te_hold<4>(a), te_hold<4>(c);
    te_wgmma_fence();
    te_wgmma_registers<half, 8, 0>(c, c + 2, a, a + 2, a + 4, a + 6, te_descriptor(tile, 16, 256, 32));
    te_wgmma_commit();
    te_wgmma_wait<0>();
    te_hold<4>(a), te_hold<4>(c);
    if (lane == 0) te_barrier_arrive(barriers + 1);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) C[(thread / 32 * 16 + i / 2 * 8 + lane / 4) * 8 + lane % 4 * 2 + i % 2] = c[i];
}

// The shared memory that a load of a box of halves leaves.
extern "C" __global__ void box(const half* X, half* Tile, unsigned char* Map, int swizzle, int columns, int rows, int stride, int box_columns, int box_rows, int column, int row) {
  __shared__ __align__(1024) half tile[2048];
  __shared__ __align__(128) unsigned char staging[128];
  __shared__ unsigned long long barrier;
  if (threadIdx.x == 0) {
    if (swizzle == 0) te_map_start<2, 2, 0>(staging, X);
    if (swizzle == 32) te_map_start<2, 2, 32>(staging, X);
    if (swizzle == 64) te_map_start<2, 2, 64>(staging, X);
    if (swizzle == 128) te_map_start<2, 2, 128>(staging, X);
    te_map_dimension<0>(staging, columns, box_columns, 0);
    te_map_dimension<1>(staging, rows, box_rows, stride);
    te_barrier_init(&barrier, 1);
    te_fence_proxy();
  }
  te_map_publish(Map, staging);
  if (threadIdx.x == 0) {
    te_barrier_expect(&barrier, 2 * box_columns * box_rows);
    te_load_tile<2>(tile, Map, &barrier, column, row);
  }
  if (row == 1000) return;
  te_barrier_wait(&barrier, 0);
  for (int i = threadIdx.x; i < box_columns * box_rows; i += 32) Tile[i] = tile[i];
}
