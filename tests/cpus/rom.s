# A 64 KiB ROM with as much of Linux as the static program driver.c needs. Again and again it reads
# a program and its job from the disk, runs it in ring 0, and stops in the debugger. See bochs.py.
.intel_syntax noprefix
.set ROM, 0xF0000
.set HEADER, 0x1000  # the disk's first sector
.set ENTRY, HEADER; .set HEAP, HEADER + 8; .set JOB, HEADER + 16; .set SECTORS, HEADER + 24
.set PAGE_TABLES, 0x10000
.set STACK, 0x200000
.set PROGRAM, 0x400000
.set MEGABYTES, 128
.set DISK, 0x1F0
.macro write_port port, value; mov dx, \port; mov al, \value; out dx, al; .endm
.macro write_msr number, low, high=0
  mov ecx, \number; mov eax, \low; mov edx, \high; wrmsr
.endm

.code16
start:
  cli
  mov eax, 0x50620; mov cr4, eax  # PAE, SSE, FSGSBASE and XSAVE
  mov eax, ROM + (level_4 - start); mov cr3, eax
  write_msr 0xC0000080, 0x101  # long mode and syscall
  lgdt cs:[gdt_register - start]
  lidt cs:[idt_register - start]
  mov eax, 0x80010033; mov cr0, eax  # paging, with write protection in ring 0
  .byte 0x66, 0xEA; .long ROM + (long_mode - start); .word 8

.code64
long_mode:
  write_msr 0xC0000081, 0, 8
  write_msr 0xC0000082, (ROM + (system_call - start))
  mov eax, 13; xor ecx, ecx; cpuid  # the register state that this model has
  and eax, 0xE7; xor edx, edx; xor ecx, ecx; xsetbv
  mov qword ptr [JOB], PROGRAM  # the first stop has no job

stop:
  mov esp, STACK
  mov edi, PAGE_TABLES; mov eax, 3  # every page is writable again
1:stosq; add eax, 4096; cmp eax, MEGABYTES << 20; jb 1b
  mov rax, cr3; mov cr3, rax
  mov rax, [JOB]; mov [rax - 8], rbp  # the exit status
  xchg bx, bx
  xor ebx, ebx; mov edi, HEADER; call read_sector
  mov edi, PROGRAM
1:call read_sector; cmp rbx, [SECTORS]; jb 1b
  push 0; push 0; push 4096; push 6; push ROM; push 25  # AT_NULL, AT_PAGESZ and AT_RANDOM
  push 0; push 0; push ROM; push 1  # no environment, and one argument
  xor edx, edx
  jmp [ENTRY]

read_sector:  # number ebx to rdi, and advances both
  write_port DISK + 2, 1
  mov eax, ebx; or eax, 0xE0000000
  .rept 4; inc dx; out dx, al; shr eax, 8; .endr
  write_port DISK + 7, 0x20
1:in al, dx; and al, 0x88; cmp al, 8; jne 1b
  mov dx, DISK; mov ecx, 256; rep insw
  inc ebx
  ret

system_call:  # it returns to rcx, and may change rax and r11
  mov r11, rax
  cmp r11, 9; je mmap
  cmp r11, 10; je mprotect
  cmp r11, 12; je brk
  cmp r11, 158; je arch_prctl
  cmp r11, 231; je exit
  mov rax, -38; jmp rcx  # ENOSYS
mmap:
  mov rax, [JOB]; jmp rcx
mprotect:  # PROT_READ and PROT_WRITE are a page's bits for present and writable
  lea rax, [rdi + rsi - 1]; shr rax, 12
1:and byte ptr [PAGE_TABLES + 8 * rax], ~3; or [PAGE_TABLES + 8 * rax], dl
  mov r11, rax; shl r11, 12; dec rax; cmp r11, rdi; ja 1b
  mov rax, cr3; mov cr3, rax
  xor eax, eax; jmp rcx
brk:
  mov rax, [HEAP]; cmp rdi, rax; cmova rax, rdi; jmp rcx
arch_prctl:
  mov rax, -22; cmp edi, 0x1002; jne 1f  # only ARCH_SET_FS
  wrfsbase rsi; xor eax, eax
1:jmp rcx
exit:
  mov ebp, edi; jmp stop

# A signal is reported as Python's subprocess does.
sigfpe:  mov rbp, -8; jmp stop
sigill:  mov rbp, -4; jmp stop
sigsegv: mov rbp, -11; jmp stop

.macro gate handler; .word \handler - start, 8, 0x8E00, ROM >> 16; .quad 0; .endm
.p2align 4
idt: gate sigfpe; .rept 5; gate sigsegv; .endr; gate sigill; .rept 25; gate sigsegv; .endr
gdt: .quad 0, 0x00209B0000000000, 0x0000930000000000
idt_register: .word gdt - idt - 1; .long ROM + (idt - start)
gdt_register: .word 23; .long ROM + (gdt - start)

# Addresses are physical. The first 2 MiB are one page, and these entries are marked as accessed.
.p2align 12; level_4: .quad ROM + (level_3 - start) + 0x23
.p2align 12; level_3: .quad ROM + (level_2 - start) + 0x23
.p2align 12; level_2: .quad 0xE3
.set table, PAGE_TABLES
.rept MEGABYTES / 2 - 1; .set table, table + 4096; .quad table + 0x23; .endr

.org 0xFFF0
.code16
  .byte 0xEA; .word 0, ROM >> 4
.org 0x10000
