#!/bin/bash
# What a sealed system needs to enrol its keys, and to create and unlock its volumes.

check() {
    return 0
}

depends() {
    echo imgbuild
}

installkernel() {
    instmods dm_crypt xts aesni_intel adiantum nhpoly1305 nhpoly1305_sse2 chacha_generic chacha_x86_64 algif_skcipher usbhid hid_generic =drivers/char/tpm
}

install() {
    inst_multiple blkdiscard cat cryptsetup dmsetup losetup systemd-cryptenroll systemd-cryptsetup
    inst_libdir_file 'libtss2-esys.so*' 'libtss2-sys.so*' 'libtss2-mu.so*' 'libtss2-rc.so*' 'libtss2-tcti-device.so*' 'libcryptsetup.so*' 'libgcc_s.so*'
    inst_rules 55-dm.rules 60-persistent-storage-dm.rules 95-dm-notify.rules
    inst_simple "$moddir/99-z-imgbuild-dm.rules" "$udevdir/rules.d/99-z-imgbuild-dm.rules"
    # These would give a shell, or mount a partition, on the word of somebody who has signed nothing.
    rm -f "$initdir$systemdutildir"/system-generators/systemd-{debug,gpt-auto}-generator
}
