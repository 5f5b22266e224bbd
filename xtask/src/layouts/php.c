#include <main/php.h>
#include <Zend/zend_generators.h>
#include "probe.h"

SAME(ZEND_INTERNAL_FUNCTION, 1);
SAME(ZEND_USER_FUNCTION, 2);
SAME(ZEND_EVAL_CODE, 4);
SAME(IS_STRING, 6);
SAME(IS_OBJECT, 8);
SAME(GC_TYPE_MASK, 0xf);
SAME(offsetof(zend_string, gc.u.type_info), 4);
SAME(offsetof(zend_function, type), 0);
SAME(offsetof(zend_op_array, line_start), offsetof(zend_op_array, filename) + 8);
SAME(offsetof(zend_op_array, line_end), offsetof(zend_op_array, filename) + 12);

void probe(void) {
    FIELD(globals_frame, zend_executor_globals, current_execute_data);
    FIELD(globals_bailout, zend_executor_globals, bailout);
    THROUGH(frame_bytes, zend_execute_data, prev_execute_data);
    FIELD(frame_instruction, zend_execute_data, opline);
    FIELD(frame_function, zend_execute_data, func);
    FIELD(frame_this, zend_execute_data, This.value);
    FIELD(frame_flags, zend_execute_data, This.u1.type_info);
    FIELD(frame_previous, zend_execute_data, prev_execute_data);
    BIT(entry_bit, ZEND_CALL_TOP);
    FIELD(function_name, zend_function, common.function_name);
    FIELD(function_class, zend_function, common.scope);
    FIELD(function_file, zend_op_array, filename);
    FIELD(instruction_line, zend_op, lineno);
    FIELD(class_name, zend_class_entry, name);
    FIELD(string_length, zend_string, len);
    FIELD(string_data, zend_string, val);
    FIELD(generator_frame, zend_generator, execute_data);
    FIELD(generator_delegate, zend_generator, node.parent);
}
