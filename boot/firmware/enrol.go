package firmware

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/google/uuid"

	"imgbuild/internal/text/problem"
)

const eventLogPath = "/sys/kernel/security/tpm0/binary_bios_measurements"

// sha256List is the type of a signature list that holds digests.
var sha256List = uuid.MustParse("c1c41626-504c-4092-aca9-41f936934328")

// Enrol gives a firmware in setup mode its keys. The arguments are signed updates.
//
// The option ROMs that have run in this boot stay allowed, by their digests. Without that, a machine could lose its
// screen or its disk controller. The platform key goes last, because it ends setup mode.
func Enrol(pk, kek, db []byte) error {
	log, err := os.ReadFile(eventLogPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := write("db", security, persistent|authenticated, db); err != nil {
		return err
	}
	if digests := driverDigests(log); len(digests) > 0 {
		// In setup mode a firmware wants the header of an update, and does not verify it.
		if err := write("db", security, persistent|authenticated|appended, slices.Concat(headerOf(db), digestList(digests))); err != nil {
			return problem.Errorf("cannot allow this machine's option ROMs (%w)", err).WithRemedy("add the medium's certificate in the firmware's settings")
		}
	}
	if err := write("KEK", global, persistent|authenticated, kek); err != nil {
		return err
	}
	return write("PK", global, persistent|authenticated, pk)
}

// headerOf returns an update's EFI_VARIABLE_AUTHENTICATION_2: a time, and a signature that starts with its size.
func headerOf(update []byte) []byte {
	const timeSize = 16
	return update[:timeSize+binary.LittleEndian.Uint32(update[timeSize:])]
}

// digestList returns an EFI_SIGNATURE_LIST.
func digestList(digests [][]byte) []byte {
	const headerSize, entrySize = 28, 16 + sha256.Size
	list := guid(sha256List)
	for _, number := range []int{headerSize + len(digests)*entrySize, 0, entrySize} {
		list = binary.LittleEndian.AppendUint32(list, uint32(number))
	}
	for _, digest := range digests {
		list = slices.Concat(list, guid(uuid.Nil), digest)
	}
	return list
}

// guid returns a UUID in UEFI's byte order.
func guid(id uuid.UUID) []byte {
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id[:]
}

// digestSizes has the size of each algorithm that an event log may use, by its ID.
var digestSizes = map[uint16]int{0x04: 20, 0x0b: 32, 0x0c: 48, 0x0d: 64, 0x12: 32}

// driverDigests returns the SHA-256 of each driver that the firmware's event log has in PCR 2.
func driverDigests(log []byte) (digests [][]byte) {
	const (
		driverPCR, sha256ID       = 2, 0x0b
		bootDriver, runtimeDriver = 0x80000004, 0x80000005
		// The first event has the old format, with one SHA-1.
		firstHeaderSize = 28
	)
	rest := bytes.NewBuffer(log)
	number := func() (value uint32) {
		_ = binary.Read(rest, binary.LittleEndian, &value) // It stays zero at the end of the log.
		return value
	}
	rest.Next(firstHeaderSize)
	rest.Next(int(number()))
	for rest.Len() > 0 {
		pcr, kind := number(), number()
		for range min(number(), uint32(len(digestSizes))) {
			var algorithm uint16
			if binary.Read(rest, binary.LittleEndian, &algorithm) != nil || digestSizes[algorithm] == 0 {
				return digests
			}
			digest := rest.Next(digestSizes[algorithm])
			if pcr == driverPCR && (kind == bootDriver || kind == runtimeDriver) && algorithm == sha256ID && len(digest) == sha256.Size {
				digests = append(digests, digest)
			}
		}
		rest.Next(int(number()))
	}
	return digests
}
