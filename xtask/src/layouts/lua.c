#include <ldebug.h>
#include <lobject.h>
#include <lopcodes.h>
#include <lstate.h>
#include "probe.h"

SAME(offsetof(GCObject, tt), 8);
SAME(LUA_VSHRSTR, 0x04);
SAME(LUA_VLNGSTR, 0x14);
SAME(LUA_VPROTO, 0x0a);
SAME(sizeof(StackValue), sizeof(TValue));
SAME(offsetof(Upvaldesc, name), 0);
SAME(sizeof(LocVar), 16);
SAME(offsetof(LocVar, startpc), 8);
SAME(sizeof(AbsLineInfo), 8);
SAME(offsetof(AbsLineInfo, pc), 0);
SAME(POS_A, 7);
SAME(POS_k, 15);
SAME(POS_B, 16);
SAME(POS_C, 24);
SAME(OFFSET_sJ, (1 << 24) - 1);

void probe(void) {
    FIELD(state_call, lua_State, ci);
    FIELD(state_jump_buffer, lua_State, errorJmp);
    VALUE(call_bytes, sizeof(CallInfo));
    FIELD(call_function, CallInfo, func);
    FIELD(call_previous, CallInfo, previous);
    FIELD(call_pc, CallInfo, u.l.savedpc);
    FIELD(call_flags, CallInfo, callstatus);
    VALUE(c_flag, CIST_C);
    VALUE(entry_flag, CIST_FRESH);
    VALUE(tail_call_flag, CIST_TAIL);
    VALUE(value_bytes, sizeof(TValue));
    FIELD(closure_prototype, LClosure, p);
    VALUE(prototype_bytes, sizeof(Proto));
    FIELD(prototype_code, Proto, code);
    FIELD(prototype_code_count, Proto, sizecode);
    FIELD(prototype_source, Proto, source);
    FIELD(prototype_first_line, Proto, linedefined);
    FIELD(prototype_line_steps, Proto, lineinfo);
    FIELD(prototype_lines, Proto, abslineinfo);
    FIELD(prototype_line_count, Proto, sizeabslineinfo);
    FIELD(prototype_constants, Proto, k);
    FIELD(prototype_upvalues, Proto, upvalues);
    FIELD(prototype_locals, Proto, locvars);
    FIELD(prototype_local_count, Proto, sizelocvars);
    VALUE(upvalue_bytes, sizeof(Upvaldesc));
    FIELD(string_short_length, TString, shrlen);
    FIELD(string_long_length, TString, u.lnglen);
    FIELD(string_data, TString, contents);
    VALUE(op_move, OP_MOVE);
    VALUE(op_get_upvalue, OP_GETUPVAL);
    VALUE(op_get_global, OP_GETTABUP);
    VALUE(op_get_field, OP_GETFIELD);
    VALUE(op_get_method, OP_SELF);
    VALUE(op_jump, OP_JMP);
    VALUE(op_call, OP_CALL);
    VALUE(op_tail_call, OP_TAILCALL);
    VALUE(op_extra_argument, OP_EXTRAARG);
}
