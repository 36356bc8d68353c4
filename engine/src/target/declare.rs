//! The macro that turns the table in `options.rs` into types.

/// Declares `Target`, `ProfileTarget` and `TargetOption::ALL` from one row for each option.
///
/// A row starts with the field's documentation, key and type. The type's `Default` is the option's
/// default. Then come these columns:
///
/// - `scope`, `help`, `words` and `default`: the fields of `TargetOption` with those names.
/// - `flag`: the flag's name, and the placeholder for its value in the help.
/// - `text`: the function that parses a value, and the one that writes it back as text.
/// - `chosen`: the value that an open drive uses for I/O of a given size, if that is known.
/// - `clashes`: whether a drive that is already open cannot be shared with this value.
/// - `driver`: only for an option that the driver acts on. It converts the value into the field of
///   `vroom_nvme::Options` that has the same name. A field without a row does not compile.
macro_rules! target_options {
    ($(
        $(#[$doc:meta])*
        $key:ident: $type:ty {
            scope: $scope:ident,
            flag: $flag:literal $value_name:literal,
            help: $help:literal,
            words: [$($word:literal),*],
            default: $default:literal,
            text: ($parse:expr, $show:expr),
            chosen: $chosen:expr,
            clashes: $clashes:expr,
            $(driver: $for_driver:expr,)?
        }
    )*) => {
        /// A device, and the options to open it with. A `Target` can be parsed from the same text
        /// as a [`DeviceName`](crate::DeviceName).
        #[derive(Clone, Debug, PartialEq)]
        pub struct Target {
            /// The device.
            pub device: crate::DeviceName,
            $($(#[$doc])* pub $key: $type,)*
            /// Whether to keep `Auto` from choosing the kernel backend. Set this when the aim is to
            /// measure our own driver.
            pub must_be_bound: bool,
            /// How much buffer memory the program expects to need. When the page size is `Auto`, a
            /// hugepage size is skipped if its pool has fewer free bytes than this.
            pub expected_buffer_bytes: u64,
        }

        impl From<crate::DeviceName> for Target {
            fn from(device: crate::DeviceName) -> Self {
                Self {
                    device,
                    $($key: Default::default(),)*
                    must_be_bound: false,
                    expected_buffer_bytes: 0,
                }
            }
        }

        impl Target {
            /// The subset of this target's options that is passed to the NVMe driver.
            pub(crate) fn options(&self) -> vroom_nvme::Options {
                vroom_nvme::Options { $($($key: $for_driver(self.$key),)?)* }
            }

            /// Whether this target asks for a setting that conflicts with how `drive` was already
            /// opened.
            pub(crate) fn clashes_with(&self, drive: &crate::Drive) -> bool {
                let clashes = [$({
                    let clashes: fn($type, &crate::Drive) -> bool = $clashes;
                    clashes(self.$key, drive)
                }),*];
                clashes.contains(&true)
            }
        }

        /// A profile's devices, and the options to open them with.
        #[cfg(feature = "profile")]
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct ProfileTarget {
            /// PCI addresses, nodes such as /dev/nvme0n1, or emu.
            pub devices: Vec<crate::DeviceName>,
            $($(#[$doc])* pub $key: $type,)*
            /// Whether `auto` may choose the kernel backend. A profile cannot set this, so that
            /// forgetting to run `bind` gives an error instead of a measurement of the kernel's
            /// driver.
            pub may_use_kernel: bool,
        }

        #[cfg(feature = "profile")]
        impl ProfileTarget {
            /// The keys of a profile's `target` section.
            pub(crate) const SECTION_KEYS: &[&str] = &["device", $(stringify!($key)),*];

            /// The [`Target`] that opens `device` with these options.
            pub fn target(&self, device: &crate::DeviceName, expected_buffer_bytes: u64) -> Target {
                Target {
                    device: device.clone(),
                    $($key: self.$key,)*
                    must_be_bound: !self.may_use_kernel,
                    expected_buffer_bytes,
                }
            }
        }

        #[cfg(feature = "profile")]
        impl TargetOption {
            /// Every option, in the order in which the help text lists them.
            pub const ALL: &[Self] = &[$(Self {
                key: stringify!($key),
                scope: OptionScope::$scope,
                flag: $flag,
                value_name: $value_name,
                help: $help,
                words: &[$($word),*],
                default: $default,
                set: |target, text| {
                    target.$key = $parse(text)?;
                    Ok(())
                },
                get: |target| $show(target.$key),
                chosen: |drive, io_bytes| {
                    let chosen: fn(&crate::Drive, usize) -> Option<_> = $chosen;
                    chosen(drive, io_bytes).map(|value| value.to_string())
                },
            }),*];
        }
    };
}

pub(super) use target_options;
