# Symbols that are easy to get wrong, for x86-64. Each piece of code is 16 bytes.
	.text
	.macro code
	.fill 16, 1, 0x90
	.endm

# Three names for one function.
	.globl __impl_public, public
	.type local_public, @function; .type __impl_public, @function; .type public, @function
local_public: __impl_public: public:
	code
	.size local_public, 16; .size __impl_public, 16; .size public, 16

# Code with no symbol, behind one with a size.
	code

# A label inside a function.
	.type with_label, @function
with_label:
	code
inner_label:
	code
	.size with_label, 32

# No size and no type.
	.globl sizeless
sizeless:
	code

# A function that has unwind data and no symbol, behind one with no size.
	.cfi_startproc
	code
	.cfi_endproc

	.globl last
	.type last, @function
last:
	code
	.size last, 16

	.section .note.GNU-stack, "", @progbits
