// Package stick writes a join stick, with a credential and what the node is to be, and reads what
// machines have answered on it.
package stick

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/partition/mbr"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

const (
	folder         = "imgbuild"
	credentialName = "kubeconfig"
	profileName    = "node.toml"

	// Size is the size of an image.
	Size        = 64 << 20
	volumeStart = 1 << 20
	sectorSize  = 512
)

// Content is what a stick holds.
type Content struct {
	// Credential is a bootstrap kubeconfig. Without one, the stick only asks for reports.
	Credential []byte
	Profile    joinfile.Profile
	// SigningKey, if set, signs the stick for sealed nodes until Expires.
	SigningKey ed25519.PrivateKey
	Expires    time.Time
}

// files returns the content by name.
func (c Content) files() (map[string][]byte, error) {
	files := map[string][]byte{stickreport.MarkerFile: []byte(stickreport.Marker)}
	if c.Credential != nil {
		files[credentialName] = c.Credential
	}
	profile, err := c.profile()
	if profile != nil {
		files[profileName] = profile
	}
	if c.SigningKey != nil {
		files[sealing.StickSignatureFile] = sealing.NewStick(files, c.Expires).Sign(c.SigningKey)
	}
	return files, err
}

// profile returns nil if there is nothing to say.
func (c Content) profile() ([]byte, error) {
	p := c.Profile
	if p.Name == "" && len(p.Labels)+len(p.Taints) == 0 && p.Network == nil {
		return nil, nil
	}
	p.Version = new(joinfile.ProfileVersion)
	return toml.Marshal(p)
}

// WriteFolder writes into imgbuild/ under dir, and leaves all else there alone.
func (c Content) WriteFolder(dir string) error {
	dir = filepath.Join(dir, folder)
	files, err := c.files()
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if c.Credential == nil && (fileio.Exists(dir, credentialName) || fileio.Exists(dir, profileName)) {
		// They stay, with the signature that they have: whoever has had the stick may have changed them.
		return atomicfile.Write(filepath.Join(dir, stickreport.MarkerFile), files[stickreport.MarkerFile], 0o600)
	}
	// At no moment does one machine's credential lie beside another's name.
	for _, name := range []string{credentialName, profileName, sealing.StickSignatureFile} {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range []string{stickreport.MarkerFile, profileName, sealing.StickSignatureFile, credentialName} {
		if data, wanted := files[name]; wanted {
			if err := atomicfile.Write(filepath.Join(dir, name), data, 0o600); err != nil {
				return err
			}
		}
	}
	return atomicfile.Sync(filepath.Dir(dir))
}

// NewImage returns an empty image that is in memory only.
func NewImage() (*os.File, error) {
	fd, err := unix.MemfdCreate("stick", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	image := os.NewFile(uintptr(fd), "the stick's image")
	return image, image.Truncate(Size)
}

// WriteImage fills an empty file with a join stick.
func (c Content) WriteImage(image *os.File) error {
	files, err := c.files()
	if err != nil {
		return err
	}
	return WriteFiles(image, files)
}

// WriteFiles fills an empty file with one FAT partition, which every computer can open. The files
// go in its top folder: in any other, the library writes an entry that fsck rejects.
func WriteFiles(image *os.File, files map[string][]byte) error {
	if err := partition(image, Size); err != nil {
		return err
	}
	volume, err := fat32.Create(file.New(image, false), Size-volumeStart, volumeStart, sectorSize, detect.StickLabel, false)
	if err != nil {
		return err
	}
	for name, data := range files {
		out, err := volume.OpenFile(name, os.O_CREATE|os.O_RDWR)
		if err != nil {
			return err
		}
		_, err = out.Write(data)
		if err := errors.Join(err, out.Close()); err != nil {
			return err
		}
	}
	return nil
}

// partition gives an empty image its size, and a table with one partition.
func partition(image *os.File, size int64) error {
	if err := image.Truncate(size); err != nil {
		return err
	}
	table := mbr.Table{LogicalSectorSize: sectorSize, PhysicalSectorSize: sectorSize, Partitions: []*mbr.Partition{
		{Index: 1, Type: mbr.Fat32LBA, Start: volumeStart / sectorSize, Size: uint32((size - volumeStart) / sectorSize)},
	}}
	return table.Write(image, size)
}

// IsImage reports whether a file is an image that this package has made.
func IsImage(path string) bool {
	const labelAt = 71
	image, err := os.Open(path)
	if err != nil {
		return false
	}
	defer image.Close()
	label := make([]byte, len(detect.StickLabel))
	_, err = image.ReadAt(label, volumeStart+labelAt)
	return err == nil && string(label) == detect.StickLabel
}

// FolderFiles returns the files that WriteFolder replaces under dir.
func FolderFiles(dir string) (credential, profile string) {
	return filepath.Join(dir, folder, credentialName), filepath.Join(dir, folder, profileName)
}

// IsOwnProfile holds for a node.toml that is just as this package writes it.
func IsOwnProfile(text []byte) bool {
	var content Content
	if toml.Unmarshal(text, &content.Profile) != nil {
		return false
	}
	written, err := content.profile()
	return err == nil && written != nil && bytes.Equal(written, text)
}

// CredentialIn returns the credential in a stick's image, or nil.
func CredentialIn(image string) (credential []byte) {
	_ = withVolume(image, func(volume fs.FS) error { // A stick that cannot be read has none.
		name, _ := find(volume, ".", credentialName)
		credential = readSmall(volume, name)
		return nil
	})
	return credential
}
