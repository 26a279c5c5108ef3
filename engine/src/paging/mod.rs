//! The pagination state machine: facts about a page in, the next request or a reason to stop out.
