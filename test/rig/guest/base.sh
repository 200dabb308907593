#!/bin/sh
# Fills the folder $1 with an arm64 kernel, an initramfs and a root, all from Debian's packages.
# They are unpacked, not configured. As in a Buildroot image, BusyBox is the shell
# and supplies the everyday tools.
set -eu
cd "$1"

unpack() { mmdebstrap --quiet --variant=extract --arch=arm64 --include="$2" bookworm "$1"; }
# The static BusyBox is for the initramfs alone: its shell would run its own mount and dpkg.
unpack linux linux-image-arm64,busybox-static &
unpack root systemd,udev,busybox,util-linux,mount,fdisk,e2fsprogs,dropbear-bin,kmod,dpkg,libc-bin,base-passwd
wait $!

for dir in bin sbin lib; do
	cp -al "root/$dir/." "root/usr/$dir"
	rm -r "root/${dir:?}"
	ln -s "usr/$dir" "root/$dir"
done
rm -rf root/usr/share/doc root/usr/share/locale root/usr/share/man root/usr/lib/*/gconv root/usr/lib/*/perl-base \
	root/var/cache/apt root/var/lib/apt
for applet in $(qemu-aarch64-static -L root root/bin/busybox --list); do
	[ -e "root/usr/sbin/$applet" ] || [ -e "root/usr/bin/$applet" ] || ln -s busybox "root/usr/bin/$applet"
done
mkdir -p root/proc root/sys root/dev root/run root/tmp root/var root/home root/srv root/root root/etc/systemd/system
ln -s ../proc/self/mounts root/etc/mtab
cp root/usr/share/base-passwd/passwd.master root/etc/passwd
cp root/usr/share/base-passwd/group.master root/etc/group
printf 'ID=debian\nPRETTY_NAME="Test guest"\n' >root/etc/os-release
: >root/etc/machine-id
printf 'g %s -\n' input kvm render sgx >root/usr/lib/sysusers.d/udev.conf
systemd-sysusers --root="$PWD/root" 2>/dev/null

# What a guest does not need costs seconds under emulation.
rm -rf root/usr/lib/systemd/system-generators/*
for unit in getty.target timers.target systemd-logind.service systemd-remount-fs.service systemd-random-seed.service \
	systemd-update-utmp.service systemd-update-utmp-runlevel.service systemd-journal-flush.service \
	systemd-sysctl.service systemd-modules-load.service systemd-user-sessions.service systemd-pstore.service \
	systemd-machine-id-commit.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount modprobe@.service \
	kmod-static-nodes.service dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
	sys-kernel-config.mount sys-fs-fuse-connections.mount; do
	ln -s /dev/null "root/etc/systemd/system/$unit"
done
find root/usr/lib/udev/rules.d -type f ! -name 50-udev-default.rules ! -name 80-drivers.rules ! -name 99-systemd.rules -delete

release=$(ls linux/lib/modules)
cp "linux/boot/vmlinuz-$release" kernel
depmod -b linux "$release"

# copy_modules TREE MODULE... gives TREE the modules and those they need.
copy_modules() {
	tree=$1
	shift
	modprobe -d linux -S "$release" --show-depends -a "$@" | while read -r verb file _; do
		[ "$verb" = builtin ] || install -D -m 644 "$file" "$tree/lib/modules/${file##*/lib/modules/}"
	done
	cp "linux/lib/modules/$release"/modules.order "linux/lib/modules/$release"/modules.builtin* "$tree/lib/modules/$release"
	depmod -b "$tree" "$release"
}
early='virtio_mmio virtio_blk virtio_net virtio_console squashfs overlay crc32c_generic ext4 vfat nls_cp437 nls_ascii nls_utf8'
copy_modules root i6300esb softdog leds-gpio ledtrig-timer ledtrig-heartbeat xhci-pci ftdi_sio
# shellcheck disable=SC2086 # a list of words
copy_modules early $early

install -D linux/bin/busybox early/bin/busybox
mkdir early/dev early/proc early/system early/changes early/root
cat >early/init <<INIT
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
modprobe -a $early
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
if [ -n "\${writable-}" ]; then
	mount -t squashfs -o ro /dev/vda2 /system
	mount -t tmpfs changes /changes
	mkdir /changes/upper /changes/work
	mount -t overlay -o lowerdir=/system,upperdir=/changes/upper,workdir=/changes/work root /root
else
	mount -t squashfs -o ro /dev/vda2 /root
	mount -t tmpfs -o mode=755 var /root/var
	mount -t tmpfs tmp /root/tmp
fi
if [ -b /dev/vdb ]; then
	mkdir -p /root/var/lib/sluice
	mount -t ext4 /dev/vdb /root/var/lib/sluice
fi
exec switch_root /root /usr/lib/systemd/systemd
INIT
chmod +x early/init
(cd early && find . | busybox cpio -o -H newc) >initramfs
rm -r early linux

# The host's way in: one shell on a virtual serial port.
mkdir -p root/etc/systemd/system/multi-user.target.wants
cat >root/etc/systemd/system/rig-shell.service <<'UNIT'
[Service]
ExecStart=/bin/sh -c 'exec 0<>"$$(echo /dev/vport*p1)" 1>&0 2>&0; echo ready; exec sh'
UNIT
ln -s ../rig-shell.service root/etc/systemd/system/multi-user.target.wants/
