// Package detect tells join credentials from other files. It is apart from joinfile so that the
// installer in the initramfs need not link Kubernetes' client libraries.
package detect

import (
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// StickLabel is the label of the volume that 'imgbuild stick write' makes.
const StickLabel = "IMGBUILD-JN"

// MaxSize is the limit for a credential and for each file that it refers to.
const MaxSize = 256 << 10

// These match a credential of each form, whether or not it is valid.
var (
	BootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	Kubeconfig     = regexp.MustCompile(`(?m)(^|[{,])\s*["']?(clusters["']?\s*:|kind["']?\s*:\s*["']?Config\b)`)
	JoinCommand    = regexp.MustCompile(`(?m)^[ \t"]*(?:\S*\$[ \t]+)?(?:sudo[ \t]+)?(?:\S*/)?kubeadm[ \t]+join\b`)
)

// IsCredential tells by content whether data is meant as a credential.
func IsCredential(data []byte) bool {
	text, err := textfile.Decode(data)
	return err == nil && (Kubeconfig.Match(text) || JoinCommand.Match(text) || BootstrapToken.MatchString(Unquote(string(text))))
}

// Unquote drops the quotes and the space that cmd.exe's echo leaves around a word.
func Unquote(text string) string {
	return strings.Trim(text, " \t\n\"'")
}

// ReadFile reads a regular file of at most MaxSize bytes.
func ReadFile(folder fs.FS, name string) ([]byte, error) {
	// Opening a named pipe would wait for ever.
	if info, err := fs.Stat(folder, name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, problem.New("it is not a regular file", "put the file itself there")
	}
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if len(data) > MaxSize {
		return nil, problem.New(fmt.Sprintf("the file is larger than the limit of %s", humanize.IBytes(MaxSize)), "check that it is the file you meant")
	}
	return data, err
}

// Hidden files include the "._" twins that macOS writes.
var ignoredName = regexp.MustCompile(`(?i)^\.|~$|\.(bak|old|orig)$`)

// IsIgnored reports whether a node passes over a stick's file of that name.
func IsIgnored(name string) bool { return ignoredName.MatchString(name) }
