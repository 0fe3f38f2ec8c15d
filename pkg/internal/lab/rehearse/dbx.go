package rehearse

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

// The layout of OVMF's variable store: a volume header, a store header, and then variables that each start at a
// multiple of 4 bytes.
const (
	volumeHeaderLengthAt = 48
	storeHeaderSize      = 28
	variableStart        = 0x55aa
	variableAdded        = 0x3f
	// signedAttributes are those of a variable that takes only signed updates.
	signedAttributes = 0x27
)

// variableHeader is OVMF's AUTHENTICATED_VARIABLE_HEADER.
type variableHeader struct {
	Start              uint16
	State, _           uint8
	Attributes         uint32
	_                  [28]byte
	NameSize, DataSize uint32
	Vendor             [16]byte
}

// In UEFI's byte order: the vendor of dbx, and the type of a list of SHA-256 digests.
var (
	securityVendor = [16]byte([]byte("\xcb\xb2\x19\xd7\x3a\x3d\x96\x45\xa3\xbc\xda\xd0\x0e\x67\x65\x6f"))
	digestListType = []byte("\x26\x16\xc4\xc1\x4c\x50\x92\x40\xac\xa9\x41\xf9\x36\x93\x43\x28")
)

// addDBX gives the variables of a guest that is off a list of revoked programs, as a firmware update does.
func addDBX(path string) error {
	store, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	order := binary.LittleEndian
	at := int(order.Uint16(store[volumeHeaderLengthAt:])) + storeHeaderSize
	for {
		var old variableHeader
		size, err := binary.Decode(store[min(at, len(store)):], order, &old)
		if err != nil {
			return fmt.Errorf("cannot read the firmware's variables: %w", err)
		}
		if old.Start != variableStart {
			break
		}
		at = (at + size + int(old.NameSize) + int(old.DataSize) + 3) &^ 3
	}
	const listHeaderSize, ownerSize = 28, 16
	name, revoked := []byte("d\x00b\x00x\x00\x00\x00"), sha256.Sum256([]byte("a revoked boot loader"))
	list := order.AppendUint32(order.AppendUint32(order.AppendUint32(slices.Clone(digestListType), listHeaderSize+ownerSize+sha256.Size), 0), ownerSize+sha256.Size)
	list = slices.Concat(list, make([]byte, ownerSize), revoked[:])
	header, err := binary.Append(nil, order, variableHeader{
		Start: variableStart, State: variableAdded, Attributes: signedAttributes, NameSize: uint32(len(name)), DataSize: uint32(len(list)), Vendor: securityVendor,
	})
	copy(store[at:], slices.Concat(header, name, list))
	return errors.Join(err, os.WriteFile(path, store, 0o600))
}
