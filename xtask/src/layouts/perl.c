/* The headers are those of a threaded build. The other structures are the same in any. */

#define _GNU_SOURCE
#include <EXTERN.h>
#include <perl.h>
#include "probe.h"

SAME(offsetof(SV, sv_any), 0);
SAME(offsetof(SV, sv_flags), 12);
SAME(offsetof(SV, sv_u), 16);
SAME(SVTYPEMASK, 0xff);
SAME(SVt_PVCV, 13);
SAME(SVt_PVFM, 14);
SAME(offsetof(HEK, hek_len), 4);
SAME(offsetof(HEK, hek_key), 8);
SAME(CXTYPEMASK, 0xf);
SAME(offsetof(PERL_CONTEXT, cx_type), 0);
SAME(offsetof(PERL_CONTEXT, blk_format.cv), offsetof(PERL_CONTEXT, blk_sub.cv));
SAME(offsetof(PERL_CONTEXT, blk_format.retop), offsetof(PERL_CONTEXT, blk_sub.retop));
SAME(offsetof(PERL_CONTEXT, blk_eval.retop), offsetof(PERL_CONTEXT, blk_sub.retop));
SAME(offsetof(struct xpvhv_aux, xhv_name_u), 0);

void probe(void) {
    FIELD(interpreter_stack_info, PerlInterpreter, Icurstackinfo);
    FIELD(interpreter_stack, PerlInterpreter, Icurstack);
    FIELD(interpreter_statement, PerlInterpreter, Icurcop);
    FIELD(interpreter_jump_buffer, PerlInterpreter, Itop_env);
    FIELD(info_stack, PERL_SI, si_stack);
    FIELD(info_contexts, PERL_SI, si_cxstack);
    FIELD(info_previous, PERL_SI, si_prev);
    FIELD(info_top, PERL_SI, si_cxix);
    VALUE(context_bytes, sizeof(PERL_CONTEXT));
    FIELD(context_statement, PERL_CONTEXT, blk_oldcop);
    FIELD(context_return, PERL_CONTEXT, blk_sub.retop);
    FIELD(context_code, PERL_CONTEXT, blk_sub.cv);
    VALUE(sub_type, CXt_SUB);
    VALUE(format_type, CXt_FORMAT);
    VALUE(eval_type, CXt_EVAL);
    VALUE(fake_sub_flags, CXp_SUB_RE_FAKE);
#ifdef CXp_TRY
    VALUE(eval_block_flags, CXp_EVALBLOCK | CXp_TRY);
#else
    VALUE(eval_block_flags, CXp_TRYBLOCK);
#endif
    FIELD(statement_function, COP, op_ppaddr);
    FIELD(statement_line, COP, cop_line);
    FIELD(statement_file, COP, cop_file);
    THROUGH(code_bytes, XPVCV, xcv_flags);
    FIELD(code_stash, XPVCV, xcv_stash);
    FIELD(code_glob, XPVCV, xcv_gv_u);
    FIELD(code_file, XPVCV, xcv_file);
    FIELD(code_flags, XPVCV, xcv_flags);
    BIT(named_bit, CVf_NAMED);
    BIT(lexical_bit, CVf_LEXICAL);
    FIELD(glob_name, XPVGV, xiv_u.xivu_namehek);
    FIELD(glob_stash, XPVGV, xnv_u.xgv_stash);
    FIELD(hash_last_bucket, XPVHV, xhv_max);
#if PERL_VERSION >= 36
    FIELD(hash_names, struct xpvhv_with_aux, xhv_aux);
#endif
    FIELD(names_count, struct xpvhv_aux, xhv_name_count);
}
