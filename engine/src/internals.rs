//! What the fuzz targets and the suites of public data reach. No part of the library's interface.

#[cfg(feature = "cli")]
pub use crate::author::import::{Definition, shell::split as split_commands};
pub use crate::client::digest_response;
pub use crate::expr::{Condition, Escape, Globals, Scope, Template};
pub use crate::run::{recode_checkpoint, recode_entry};
pub use crate::secret::forget_all as forget_secrets;
pub use crate::store::input::{InputSettings, Item, Reader};
pub use crate::store::{Error as StoreError, StateFile};
