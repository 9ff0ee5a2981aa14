//! Wire protocols. Each only translates to and from the kernel's [`world_kernel::Door`], and holds no rule of its own.

mod mcp;
mod stdio;

pub use stdio::serve_mcp_on_stdio;
