package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Nobody is the user and the group of AsNobody.
const Nobody = 65534

// AsNobody returns a command for a plain user with this home. That user has subordinate IDs,
// which are granted in a mount namespace alone.
func AsNobody(t testing.TB, home string, args ...string) *exec.Cmd {
	t.Helper()
	const script = `echo nobody:3000000:65536 >"$0" && mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid &&
	exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`
	command := exec.CommandContext(t.Context(), "unshare", append([]string{"--mount", "sh", "-c", script, filepath.Join(t.TempDir(), "ids")}, args...)...)
	command.Env = append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME=", "IMGBUILD_CLUSTER=", "IMGBUILD_GUEST_DIR=")
	return command
}
