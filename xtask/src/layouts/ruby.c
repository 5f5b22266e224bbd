#include "ruby/ruby.h"
#include "ruby/version.h"
#include "vm_core.h"
#include "internal/class.h"
#include "internal/imemo.h"
#include "iseq.h"
#include "method.h"
#include "probe.h"

#define VERSION (RUBY_API_VERSION_MAJOR * 10 + RUBY_API_VERSION_MINOR)
typedef struct rb_iseq_constant_body body;

SAME(RUBY_T_MASK, 0x1f);
SAME(RUBY_T_CLASS, 2);
SAME(RUBY_T_MODULE, 3);
SAME(RUBY_T_STRING, 5);
SAME(RUBY_T_ARRAY, 7);
SAME(RUBY_T_IMEMO, 0x1a);
SAME(RUBY_FL_USHIFT, 12);
SAME(IMEMO_MASK, 0xf);
SAME(RUBY_ID_SCOPE_SHIFT, 4);
SAME(VM_ENV_DATA_INDEX_ME_CREF, -2);
SAME(VM_ENV_DATA_INDEX_SPECVAL, -1);
SAME(VM_ENV_DATA_INDEX_FLAGS, 0);
SAME(VM_ENV_FLAG_LOCAL, 2);
SAME(VM_FRAME_MAGIC_MASK, 0x7fff0001);
SAME(VM_FRAME_MAGIC_METHOD, 0x11110001);
SAME(VM_FRAME_MAGIC_CFUNC, 0x55550001);
SAME(VM_FRAME_MAGIC_DUMMY, 0x79990001);
SAME(VM_FRAME_FLAG_FINISH, 0x20);
SAME(VM_FRAME_FLAG_CFRAME, 0x80);
SAME(VM_METHOD_TYPE_ISEQ, 0);
SAME(VM_METHOD_TYPE_MINIMUM_BITS, 4);
SAME(VM_INSN_INFO_TABLE_IMPL, 2);
SAME(PATHOBJ_PATH, 0);
SAME(offsetof(struct iseq_insn_info_entry, line_no), 0);

void probe(void) {
    FIELD(context_stack, rb_execution_context_t, vm_stack);
    FIELD(context_stack_words, rb_execution_context_t, vm_stack_size);
    FIELD(context_frame, rb_execution_context_t, cfp);
    FIELD(context_thread, rb_execution_context_t, thread_ptr);
    FIELD(thread_context, rb_thread_t, ec);
    VALUE(frame_bytes, sizeof(rb_control_frame_t));
    FIELD(frame_pc, rb_control_frame_t, pc);
    FIELD(frame_iseq, rb_control_frame_t, iseq);
    FIELD(frame_environment, rb_control_frame_t, ep);
    FIELD(iseq_body, rb_iseq_t, body);
    THROUGH(body_bytes, body, insns_info);
    FIELD(body_instructions, body, iseq_encoded);
    FIELD(body_instruction_count, body, iseq_size);
    FIELD(body_path, body, location.pathobj);
    FIELD(body_label, body, location.label);
    FIELD(body_lines, body, insns_info.body);
    FIELD(body_line_count, body, insns_info.size);
    FIELD(body_line_index, body, insns_info.succ_index_table);
    VALUE(line_bytes, sizeof(struct iseq_insn_info_entry));
    VALUE(entry_type, imemo_ment);
    FIELD(entry_definition, rb_callable_method_entry_t, def);
    FIELD(entry_owner, rb_callable_method_entry_t, owner);
    VALUE(svar_type, imemo_svar);
    FIELD(svar_entry, struct vm_svar, cref_or_me);
    FIELD(definition_id, rb_method_definition_t, original_id);
    VALUE(last_operator_id, tLAST_OP_ID);
    VALUE(first_free_serial, tNEXT_ID);
    BIT(string_heap_bit, RSTRING_NOEMBED);
    FIELD(string_heap, struct RString, as.heap.ptr);
    FIELD(string_embedded, struct RString, as.embed.ary);
    BIT(array_embedded_bit, RARRAY_EMBED_FLAG);
    FIELD(array_heap, struct RArray, as.heap.ptr);
    FIELD(array_embedded, struct RArray, as.ary);
    BIT(singleton_bit, RUBY_FL_SINGLETON);

#if VERSION >= 33
    FIELD(string_length, struct RString, len);
    FIELD(class_path, struct RClass_and_rb_classext_t, classext.classpath);
    FIELD(class_attached, struct RClass_and_rb_classext_t, classext.as.singleton_class.attached_object);
#else
    FIELD(string_length, struct RString, as.heap.len);
    VALUE(attached_id, id__attached__);
#endif

#if VERSION == 31
    VALUE(string_length_shift, RSTRING_EMBED_LEN_SHIFT);
    SAME(RSTRING_EMBED_LEN_MASK >> RSTRING_EMBED_LEN_SHIFT, 0x1f);
    FIELD(class_extension, struct RClass, ptr);
    FIELD(class_variables, rb_classext_t, iv_tbl);
    FIELD(table_entry_count, st_table, entries_bound);
    FIELD(table_entries, st_table, entries);
#elif VERSION == 32
    SAME(offsetof(struct RString, as.embed.len), offsetof(struct RString, as.heap.len));
    SAME(SHAPE_FLAG_SHIFT, 32);
    VALUE(class_variables, sizeof(struct RClass) + offsetof(rb_classext_t, iv_ptr));
    FIELD(vm_shapes, rb_vm_t, shape_list);
    VALUE(shape_bytes, sizeof(rb_shape_t));
    FIELD(shape_id, rb_shape_t, edge_name);
    FIELD(shape_next_index, rb_shape_t, next_iv_index);
    FIELD(shape_parent, rb_shape_t, parent_id);
#endif
}
