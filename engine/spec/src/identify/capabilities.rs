//! The capability bits of Identify Controller, in words.

use super::IdentifyController;

fn topic(name: &'static str, bits: &[(bool, &'static str)]) -> (&'static str, Vec<&'static str>) {
    (name, bits.iter().filter(|(is_set, _)| *is_set).map(|(_, meaning)| *meaning).collect())
}

impl IdentifyController {
    /// The controller's optional capabilities, grouped by topic.
    pub fn capabilities(&self) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
        let oncs = self.oncs();
        let oacs = self.oacs();
        let fna = self.fna();
        let sanicap = self.sanicap();
        let lpa = self.lpa();
        let cmic = self.cmic();
        [
            topic(
                "I/O commands (ONCS)",
                &[
                    (oncs.compare(), "compare"),
                    (oncs.write_uncorrectable(), "write uncorrectable"),
                    (oncs.dataset_management(), "trim"),
                    (oncs.write_zeroes(), "write zeroes"),
                    (oncs.reservations(), "reservations"),
                    (oncs.verify(), "verify"),
                    (oncs.copy(), "copy"),
                ],
            ),
            topic(
                "Admin commands (OACS)",
                &[
                    (oacs.security(), "security"),
                    (oacs.format(), "format"),
                    (oacs.firmware(), "firmware update"),
                    (oacs.namespace_management(), "namespace management"),
                    (oacs.self_test(), "self-test"),
                    (oacs.directives(), "directives"),
                    (oacs.nvme_mi(), "management interface"),
                    (oacs.virtualization(), "virtualization"),
                    (oacs.doorbell_buffer_config(), "shadow doorbells"),
                    (oacs.lba_status(), "LBA status"),
                    (oacs.lockdown(), "lockdown"),
                ],
            ),
            topic(
                "Format (FNA)",
                &[
                    (fna.formats_all(), "hits all namespaces"),
                    (fna.erases_all(), "erases all namespaces"),
                    (fna.crypto_erase(), "crypto erase"),
                ],
            ),
            topic(
                "Sanitize (SANICAP)",
                &[
                    (sanicap.crypto_erase(), "crypto erase"),
                    (sanicap.block_erase(), "block erase"),
                    (sanicap.overwrite(), "overwrite"),
                ],
            ),
            topic(
                "Logs (LPA)",
                &[
                    (lpa.smart_per_namespace(), "SMART per namespace"),
                    (lpa.command_effects(), "command effects"),
                    (lpa.extended_data(), "reads in pieces"),
                    (lpa.telemetry(), "telemetry"),
                    (lpa.persistent_events(), "persistent events"),
                ],
            ),
            topic(
                "Sharing (CMIC)",
                &[
                    (cmic.multi_port(), "several ports"),
                    (cmic.multi_controller(), "several controllers"),
                    (cmic.virtual_function(), "a virtual function"),
                    (cmic.ana(), "asymmetric access"),
                ],
            ),
            topic("Write cache (VWC)", &[(self.has_volatile_write_cache(), "volatile")]),
            topic(
                "Power saving (APSTA)",
                &[(self.fields().apsta & 1 == 1, "autonomous transitions")],
            ),
        ]
        .into_iter()
    }
}
