// RUN: raddle-emit ptx < %s | FileCheck %s
// RUN: raddle-emit report < %s | FileCheck %s --check-prefix=REPORT

// CHECK: .version 7.0
// CHECK: .target sm_80{{$}}
module attributes {gpu.container_module, raddle.target = "sm_80"} {
gpu.module @kernels {
  // Neither an extent nor %unused is a parameter.
  // CHECK-LABEL: .entry saxpy(
  // CHECK-NEXT:  .param .f32 saxpy_param_0,
  // CHECK-NEXT:  .param .u64 {{.*}} saxpy_param_1,
  // CHECK-NEXT:  .param .u64 {{.*}} saxpy_param_2
  // CHECK-NEXT:  )
  // CHECK-NEXT:  .maxntid 128, 1, 1
  // CHECK:       .loc 1 [[#@LINE+10]] 10
  // CHECK:       ld.global.nc.v4.b32
  // CHECK:       ld.global.v4.b32
  // CHECK-COUNT-4: fma.rn.f32
  // CHECK:       st.global.v4.b32
  gpu.func @saxpy(%a: f32, %unused: index, %x: memref<?xf32>, %y: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c4 = arith.constant 4 : index
    %t = gpu.thread_id x
    %i = arith.muli %t, %c4 : index
    %u = vector.load %x[%i] {alignment = 16} : memref<?xf32>, vector<4xf32>
    %v = vector.load %y[%i] {alignment = 16} : memref<?xf32>, vector<4xf32>
    %as = vector.broadcast %a : f32 to vector<4xf32>
    %p = arith.mulf %as, %u : vector<4xf32>
    %s = arith.addf %p, %v : vector<4xf32>
    vector.store %s, %y[%i] {alignment = 16} : memref<?xf32>, vector<4xf32>
    gpu.return
  }

  // LLVM would pack these into bits.
  // CHECK-LABEL: .entry booleans(
  // CHECK:       ld.global.nc.v2.b32
  // CHECK:       st.global.v2.b32
  gpu.func @booleans(%x: memref<8xi1>, %y: memref<8xi1>) kernel {
    %c0 = arith.constant 0 : index
    %v = vector.load %x[%c0] {alignment = 8} : memref<8xi1>, vector<8xi1>
    vector.store %v, %y[%c0] {alignment = 8} : memref<8xi1>, vector<8xi1>
    gpu.return
  }

  // CHECK-LABEL: .entry tensor_cores(
  // CHECK:       cp.async.cg.shared.global [%r{{[0-9]+}}], {{.*}}, 16;
  // CHECK:       cp.async.cg.shared.global [%r{{[0-9]+(\+[0-9]+)?}}], {{.*}}, 16, %r
  // CHECK:       cp.async.commit_group
  // CHECK:       cp.async.wait_group 0
  // CHECK:       bar.sync 0
  // CHECK:       ldmatrix.sync.aligned.m8n8.x4.shared.b16
  // CHECK:       mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
  // CHECK:       shfl.sync.bfly.b32
  // REPORT: tensor_cores: threads 32, registers {{[1-9][0-9]*}}, stack 0, spills 0, shared 1024
  gpu.func @tensor_cores(%x: memref<512xf16>, %y: memref<?xf32>, %valid: index) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c8 = arith.constant 8 : index
    %c256 = arith.constant 256 : index
    %one = arith.constant 1 : i32
    %all = arith.constant 32 : i32
    %zero = arith.constant 0.0 : f32
    %t = gpu.thread_id x
    %i = arith.muli %t, %c8 : index
    %j = arith.addi %i, %c256 : index
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %tile = memref.view %bytes[%c0][] : memref<?xi8, #gpu.address_space<workgroup>>
        to memref<512xf16, #gpu.address_space<workgroup>>
    %whole = nvgpu.device_async_copy %x[%i], %tile[%i], 8 {bypassL1}
        : memref<512xf16> to memref<512xf16, #gpu.address_space<workgroup>>
    %part = nvgpu.device_async_copy %x[%j], %tile[%j], 8, %valid {bypassL1}
        : memref<512xf16> to memref<512xf16, #gpu.address_space<workgroup>>
    %group = nvgpu.device_async_create_group %whole, %part
    nvgpu.device_async_wait %group
    gpu.barrier
    %m = nvgpu.ldmatrix %tile[%i] {numTiles = 4 : i32, transpose = false}
        : memref<512xf16, #gpu.address_space<workgroup>> -> vector<4x2xf16>
    %m0 = vector.extract %m[0] : vector<2xf16> from vector<4x2xf16>
    %m1 = vector.extract %m[1] : vector<2xf16> from vector<4x2xf16>
    %m2 = vector.extract %m[2] : vector<2xf16> from vector<4x2xf16>
    %m3 = vector.extract %m[3] : vector<2xf16> from vector<4x2xf16>
    %d = nvvm.mma.sync A[%m0, %m1, %m2, %m3] B[%m0, %m1] C[%zero, %zero, %zero, %zero]
        {layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>,
         shape = #nvvm.shape<m = 16, n = 8, k = 16>}
        : (vector<2xf16>, vector<2xf16>, f32) -> !llvm.struct<(f32, f32, f32, f32)>
    %d0 = llvm.extractvalue %d[0] : !llvm.struct<(f32, f32, f32, f32)>
    %other, %ok = gpu.shuffle xor %d0, %one, %all : f32
    memref.store %other, %y[%t] : memref<?xf32>
    gpu.return
  }

  // Neighbouring loads are merged, but never padded to a fourth element.
  // CHECK-LABEL:   .entry seven_elements(
  // CHECK:         .param .u16 seven_elements_param_2
  // CHECK:         ld.global.nc.v4.b32
  // CHECK-NOT:     ld.global.nc.v4
  // CHECK:         ret;
  gpu.func @seven_elements(%x: memref<?xf32>, %y: memref<?xf32>, %odd: i13) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c7 = arith.constant 7 : index
    %start = arith.sitofp %odd : i13 to f32
    %sum = scf.for %i = %c0 to %c7 step %c1 iter_args(%partial = %start) -> f32 {
      %v = memref.load %x[%i] : memref<?xf32>
      %next = arith.addf %partial, %v : f32
      scf.yield %next : f32
    }
    memref.store %sum, %y[%c0] : memref<?xf32>
    gpu.return
  }

  // REPORT: indexed_at_run_time: {{.*}} stack 256,
  gpu.func @indexed_at_run_time(%y: memref<?xf32>, %i: index, %j: index) kernel {
    %v = memref.load %y[%i] : memref<?xf32>
    %local = memref.alloca() : memref<64xf32>
    memref.store %v, %local[%i] : memref<64xf32>
    %w = memref.load %local[%j] : memref<64xf32>
    memref.store %w, %y[%j] : memref<?xf32>
    gpu.return
  }
}

func.func @main(%a: f32, %n: index, %x: memref<?xf32>, %flags: memref<8xi1>, %h: memref<512xf16>)
    -> (memref<?xf32>, memref<8xi1>) {
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c128 = arith.constant 128 : index
  %shared = arith.constant 1024 : i32
  %y = memref.alloc(%n) : memref<?xf32>
  %out = memref.alloc() : memref<8xi1>
  gpu.launch_func @kernels::@saxpy blocks in (%c1, %c1, %c1) threads in (%c128, %c1, %c1)
      args(%a : f32, %n : index, %x : memref<?xf32>, %y : memref<?xf32>)
  gpu.launch_func @kernels::@booleans blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%flags : memref<8xi1>, %out : memref<8xi1>)
  gpu.launch_func @kernels::@tensor_cores blocks in (%c1, %c1, %c1) threads in (%c32, %c1, %c1)
      dynamic_shared_memory_size %shared
      args(%h : memref<512xf16>, %y : memref<?xf32>, %n : index)
  %odd = arith.index_cast %n : index to i13
  gpu.launch_func @kernels::@seven_elements blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%x : memref<?xf32>, %y : memref<?xf32>, %odd : i13)
  gpu.launch_func @kernels::@indexed_at_run_time blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%y : memref<?xf32>, %n : index, %c1 : index)
  return %y, %out : memref<?xf32>, memref<8xi1>
}
}
