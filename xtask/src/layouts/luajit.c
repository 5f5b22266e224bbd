#include <lj_bc.h>
#include <lj_debug.h>
#include <lj_frame.h>
#include <lj_obj.h>
#include "probe.h"

SAME(LJ_GC64, 1);
SAME(LJ_GCVMASK, (1ul << 47) - 1);
SAME(LJ_TFUNC, ~8u);
SAME(~LJ_TTHREAD, 6);
SAME(offsetof(lua_State, gct), 9);
SAME(offsetof(global_State, jit_base), offsetof(global_State, cur_L) + 8);
SAME(FF_LUA, 0);
SAME(FRAME_LUA, 0);
SAME(FRAME_C, 1);
SAME(FRAME_CONT, 2);
SAME(FRAME_VARG, 3);
SAME(FRAME_CP, 5);
SAME(LJ_CONT_FFI_CALLBACK, 1);
SAME(CFRAME_RAWMASK, ~3);
SAME(BCBIAS_J, 0x8000);

void probe(void) {
    VALUE(c_frame_bytes, CFRAME_SIZE);
    VALUE(c_frame_state, CFRAME_OFS_L);
    VALUE(c_frame_previous, CFRAME_OFS_PREV);
    VALUE(c_frame_results, CFRAME_OFS_NRES);
    THROUGH(state_bytes, lua_State, cframe);
    FIELD(state_global, lua_State, glref);
    FIELD(state_base, lua_State, base);
    FIELD(state_stack, lua_State, stack);
    FIELD(state_stack_end, lua_State, maxstack);
    FIELD(state_c_frame, lua_State, cframe);
    FIELD(global_running_thread, global_State, cur_L);
    FIELD(function_kind, GCfuncL, ffid);
    FIELD(function_code, GCfuncL, pc);
    VALUE(prototype_bytes, sizeof(GCproto));
    FIELD(prototype_code_count, GCproto, sizebc);
    FIELD(prototype_constants, GCproto, k);
    FIELD(prototype_source, GCproto, chunkname);
    FIELD(prototype_first_line, GCproto, firstline);
    FIELD(prototype_line_count, GCproto, numline);
    FIELD(prototype_lines, GCproto, lineinfo);
    FIELD(prototype_upvalues, GCproto, uvinfo);
    FIELD(prototype_locals, GCproto, varinfo);
    FIELD(string_length, GCstr, len);
    VALUE(string_data, sizeof(GCstr));
    VALUE(hidden_locals, VARNAME__MAX);
    VALUE(op_move, BC_MOV);
    VALUE(op_get_upvalue, BC_UGET);
    VALUE(op_get_global, BC_GGET);
    VALUE(op_get_field, BC_TGETS);
    VALUE(op_jump, BC_JMP);
    VALUE(op_call, BC_CALL);
    VALUE(op_call_multiple, BC_CALLM);
}
