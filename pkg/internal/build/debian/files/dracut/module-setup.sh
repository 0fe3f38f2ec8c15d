#!/bin/bash
# The initramfs is systemd, udev and the tools that imgbuild-boot and Ignition call.
# imgbuild-boot comes in a second archive, and takes Ignition from the OS.

check() {
    return 0
}

depends() {
    echo systemd systemd-initrd systemd-journald systemd-udevd systemd-tmpfiles udev-rules kernel-modules
}

installkernel() {
    instmods ext4 xfs vfat exfat ntfs3 isofs squashfs overlay loop nls_cp437 nls_ascii nls_utf8 qemu_fw_cfg virtio_rng efivarfs
    # Every wired card and every disk controller that the OS has a driver for, and the buses that lead to them.
    instmods virtio_net vmxnet3 hv_netvsc xen-netfront 8021q bonding bridge =drivers/net/{dsa,ethernet,mdio,pcs,phy,usb}
    instmods =drivers/{ata,message/fusion,mmc,nvme/host,pci/controller,scsi,thunderbolt,ufs,usb/host,usb/storage}
    # On a system on a chip they also wait for its clocks, regulators and the like, which no module names.
    if [[ $DRACUT_ARCH == aarch64 ]]; then
        instmods =drivers/{bus,clk,dma,firmware,gpio,i2c/busses,interconnect,iommu,mailbox,mfd,nvmem,phy,pinctrl,pmdomain,regulator,reset,soc,spmi} \
            =drivers/usb/{cdns3,chipidea,dwc2,dwc3,misc,phy}
    fi
}

install() {
    inst_multiple blkid cp e2fsck fatlabel partx resize2fs sfdisk sgdisk sleep tune2fs systemd-tmpfiles \
        groupadd groupdel useradd userdel usermod mkfs.ext4 mkfs.fat mkfs.xfs mkswap wipefs \
        /etc/mke2fs.conf /etc/ssl/certs/ca-certificates.crt /usr/lib/ostree/{ostree-prepare-root,prepare-root.conf} \
        "$systemdutildir"/systemd-networkd "$systemdsystemunitdir"/systemd-networkd.{service,socket} \
        "$systemdutildir"/network/*imgbuild*.network "$systemdsystemunitdir"/emergency.service.d/05-imgbuild.conf
    # Cards get the names that they have in the OS.
    inst_multiple "$systemdutildir"/network/*.link
    inst_rules 75-net-description.rules 80-net-setup-link.rules
    inst_libdir_file 'libresolv.so*'
    grep '^systemd-network:' /etc/passwd >>"$initdir/etc/passwd"
    grep '^systemd-network:' /etc/group >>"$initdir/etc/group"

    inst_script "$moddir/ignition-kargs-helper" /usr/bin/ignition-kargs-helper
    inst_simple "$moddir/coldplug.conf" "$systemdsystemunitdir/systemd-udev-trigger.service.d/imgbuild.conf"
    inst_simple "$moddir/95-imgbuild-nowatch.rules" "$udevdir/rules.d/95-imgbuild-nowatch.rules"
    inst_simple "$moddir/e2fsck.conf" /etc/e2fsck.conf
    inst_simple "$moddir/reboot-on-hang.conf" "$systemdsystemunitdir/initrd.target.d/imgbuild.conf"
    inst_simple "$moddir/imgbuild-mount-root.service" "$systemdsystemunitdir/imgbuild-mount-root.service"
    inst_simple "$moddir/imgbuild-trial.timer" "$systemdsystemunitdir/imgbuild-trial.timer"
    inst_simple "$moddir/imgbuild-give-up.service" "$systemdsystemunitdir/imgbuild-give-up.service"
    $SYSTEMCTL -q --root "$initdir" add-wants initrd.target imgbuild-trial.timer || exit 1
    $SYSTEMCTL -q --root "$initdir" add-requires initrd-root-fs.target imgbuild-mount-root.service || exit 1
}
