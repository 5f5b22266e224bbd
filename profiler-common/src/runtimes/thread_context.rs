//! Copies the record to which OpenTelemetry's thread-local `otel_thread_ctx_v1` points. It adds no frames.

use super::{
    interpreter::{Chain, InterpreterSteps, Next, Sampled, ThreadLocal},
    memory::Process,
};
use crate::walker::Walker;

pub const WALKER: Walker = Walker { id: 13, name: "thread_context", steers: false, has_chain: true };

/// The trace ID, the span ID, a byte that is 1 while the record is valid, flags, and the size of the attributes.
pub const HEADER_BYTES: usize = 28;
const VALID_OFFSET: u16 = 24;
/// The most that the specification advises. The attributes beyond are left out.
const MAX_RECORD_BYTES: usize = 640;

pub struct ThreadContext;

impl InterpreterSteps for ThreadContext {
    const WALKER: Walker = WALKER;

    type Target = ThreadLocal;
    type State = u64;

    #[inline(always)]
    fn advance(pointer: &ThreadLocal, _state: &mut u64, chain: &mut Chain<impl Sampled>) -> Next {
        let record = chain.word(pointer.address(chain), 0);
        let end_of_header = if record == 0 { 0 } else { chain.half_word(record, VALID_OFFSET) };
        if end_of_header as u8 == 1 {
            chain.add_bytes::<MAX_RECORD_BYTES>(0, 0, record, HEADER_BYTES + (end_of_header >> 16) as usize);
        }
        Next::Stop
    }
}
