#define Py_BUILD_CORE 1
#define NDEBUG
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#endif
#include <opcode.h>
#include "probe.h"

/* The number of the first bit of a string's kind. The compiler works it out. */
static inline int string_kind_bit(void) {
    PyASCIIObject string = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned bits;
    __builtin_memcpy(&bits, &string.state, sizeof(bits));
    return bits >> __builtin_ctz(bits) == 0x19 ? __builtin_ctz(bits) : -1;
}

static inline void probe_attributes(void) {
    FIELD(attributes.type_object_bytes, PyTypeObject, tp_basicsize);
    FIELD(attributes.type_shared_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(attributes.dictionary_keys, PyDictObject, ma_keys);
    FIELD(attributes.dictionary_values, PyDictObject, ma_values);
#if PY_MINOR_VERSION <= 10
    /* These two versions keep this structure out of their installed headers. */
    typedef struct { Py_ssize_t references, size; void *lookup; Py_ssize_t usable, count; char index[]; } Keys;
    FIELD(attributes.type_dictionary_offset, PyTypeObject, tp_dictoffset);
    FIELD(attributes.keys_index_size, Keys, size);
    FIELD(attributes.keys_index, Keys, index);
    FIELD(attributes.keys_count, Keys, count);
    VALUE(attributes.entry_bytes, sizeof(Py_hash_t) + 2 * sizeof(PyObject *));
#else
    FIELD(attributes.values_data, PyDictValues, values);
    FIELD(attributes.keys_index_size, PyDictKeysObject, dk_log2_index_bytes);
    FIELD(attributes.keys_index, PyDictKeysObject, dk_indices);
    FIELD(attributes.keys_count, PyDictKeysObject, dk_nentries);
    VALUE(attributes.entry_bytes, sizeof(PyDictUnicodeEntry));
#endif
#if PY_MINOR_VERSION == 11
    VALUE(attributes.values_before, -(long)_PyObject_ValuesPointer(NULL));
#endif
#if PY_MINOR_VERSION == 12
    VALUE(attributes.dictionary_before, -(long)_PyObject_DictOrValuesPointer(NULL));
#elif PY_MINOR_VERSION >= 11
    VALUE(attributes.dictionary_before, -MANAGED_DICT_OFFSET);
#endif
}

void probe(void) {
    probe_attributes();
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_length, PyVarObject, ob_size);
    SAME(offsetof(PyVarObject, ob_size), offsetof(PyASCIIObject, length));
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_state, PyASCIIObject, state);
    VALUE(string_kind_bit, string_kind_bit());
    VALUE(ascii_data, sizeof(PyASCIIObject));
    VALUE(unicode_data, sizeof(PyCompactUnicodeObject));

#if PY_MINOR_VERSION == 9
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#else
    FIELD(code_line_table, PyCodeObject, co_linetable);
#endif

#if PY_MINOR_VERSION <= 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(frame_bytes, PyFrameObject, f_lineno);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(frame_locals, PyFrameObject, f_localsplus);
    FIELD(frame_values, PyFrameObject, f_valuestack);
    FIELD(frame_generator, PyFrameObject, f_gen);
    FIELD(code_bytes, PyCodeObject, co_zombieframe);
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(method_function, PyMethodObject, im_func);
    FIELD(function.code, PyFunctionObject, func_code);
    FIELD(function.name, PyFunctionObject, func_name);
    FIELD(function.qualified_name, PyFunctionObject, func_qualname);
    FIELD(generator.code, PyGenObject, gi_code);
    FIELD(generator.name, PyGenObject, gi_name);
    FIELD(generator.qualified_name, PyGenObject, gi_qualname);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(frame_bytes, _PyInterpreterFrame, localsplus);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(code_bytes, PyCodeObject, co_code_adaptive);
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#endif

#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    FIELD(thread_frame, PyThreadState, cframe);
    VALUE(has_cframe, 1);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
    SAME(offsetof(_PyRuntimeState, debug_offsets.version), 8);
    SAME(offsetof(_PyRuntimeState, debug_offsets.free_threaded), 16);
    EMIT(published.runtime_interpreters, offsetof(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head));
    EMIT(published.interpreter_next, offsetof(_PyRuntimeState, debug_offsets.interpreter_state.next));
    EMIT(published.interpreter_threads, offsetof(_PyRuntimeState, debug_offsets.interpreter_state.threads_head));
    EMIT(published.thread_frame, offsetof(_PyRuntimeState, debug_offsets.thread_state.current_frame));
    EMIT(published.thread_id, offsetof(_PyRuntimeState, debug_offsets.thread_state.thread_id));
#endif

#if PY_MINOR_VERSION == 11
    FIELD(frame_mark, _PyInterpreterFrame, is_entry);
    VALUE(entry_mark, 1);
#elif PY_MINOR_VERSION >= 12
    FIELD(frame_mark, _PyInterpreterFrame, owner);
    VALUE(entry_is_empty, 1);
    VALUE(generator_mark, FRAME_OWNED_BY_GENERATOR);
#if PY_MINOR_VERSION == 12
    VALUE(suspended_opcode, YIELD_VALUE);
    VALUE(specialized_suspended_opcode, YIELD_VALUE);
#else
    VALUE(suspended_opcode, RESUME);
    VALUE(specialized_suspended_opcode, RESUME_CHECK);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy_index, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
    SAME(offsetof(_PyCodeArray, entries), 8);
#endif
#if PY_MINOR_VERSION >= 14
    VALUE(entry_mark, FRAME_OWNED_BY_INTERPRETER);
#else
    VALUE(entry_mark, FRAME_OWNED_BY_CSTACK);
#endif
#endif
}
