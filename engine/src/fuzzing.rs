//! What the fuzz targets reach. No part of the library's interface.

#[cfg(feature = "cli")]
pub use crate::author::import::shell::split as split_commands;
pub use crate::expr::{Condition, Env, Escape, Globals, Scope, Template};
pub use crate::job::{Job, Overrides};
pub use crate::net::Url;
pub use crate::run::{recode_checkpoint, recode_entry};
pub use crate::secret::forget_all as forget_secrets;
pub use crate::store::StateFile;
