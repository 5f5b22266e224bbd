# The tables of a Go 1.20 program with one function and one inlined call. A real program's are a thousand times as large.
        .text
        .globl _start
_start: .skip 64
etext:

        .section .gopclntab, "a"
        .balign 8
table:  .long 0xfffffff1
        .byte 0, 0, 1, 8
        .quad 1, 1, 0, names - table, units - table, files - table, values - table, functions - table
names:  .asciz "main.outer"
inner:  .asciz "main.inner"
units:  .long 0
files:  .asciz "main.go"
values: .byte 0
sp:     .byte 2, 4, 48, 60, 0
file:   .byte 2, 64, 0
line:   .byte 22, 32, 4, 32, 0
inline: .byte 0, 16, 2, 32, 1, 16, 0
functions:
        .long 0, record - functions, 64
record: .long 0, 0, 0, 0, sp - values, file - values, line - values, 3, 0, 10
        .byte 0, 0, 0, 4
        .long 0, 0, inline - values
        .long -1, -1, -1, 0
calls:  .long 0, inner - names, 4, 20

        .section .go.module, "aw"
        .balign 8
module: .quad table, names
        .org 21 * 8
        .quad etext, _start
        .org 40 * 8
        .quad calls
        .org 48 * 8

        .section .note.GNU-stack, "", %progbits
