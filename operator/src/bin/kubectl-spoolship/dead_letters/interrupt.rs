//! Ctrl-C during a command that changes something, which then says how far it came.

use tokio::signal::ctrl_c;
use tokio::sync::watch;

use crate::error::Error;
use crate::text::note;

pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// From now on the first Ctrl-C only prints `words`. The second ends the program.
    pub async fn catch(words: &'static str) -> Self {
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            if ctrl_c().await.is_ok() {
                note(format_args!(
                    "Interrupted: {words}. Ctrl-C again leaves at once."
                ));
                sender.send_replace(true);
                let _ = ctrl_c().await;
                std::process::exit(1);
            }
        });
        // Lets the handler be installed before anything is started.
        tokio::task::yield_now().await;
        Self(receiver)
    }

    /// For work that has not begun.
    pub fn check(&self) -> Result<(), Error> {
        match *self.0.borrow() {
            true => Err(Error::Failed("not begun, because of the interrupt".into())),
            false => Ok(()),
        }
    }

    pub async fn wait(&self) {
        if self.0.clone().wait_for(|came| *came).await.is_err() {
            std::future::pending().await
        }
    }
}
