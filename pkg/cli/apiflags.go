package cli

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// apiFlags choose a cluster for a command that needs only its API.
type apiFlags struct {
	dir, kubeconfig, context string
}

func (f *apiFlags) add(command *cobra.Command) {
	addClusterDirFlag(command, &f.dir)
	f.addKubeconfig(command)
}

func (f *apiFlags) addKubeconfig(command *cobra.Command) {
	command.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `FILE` to use (default: the cluster directory's, or $KUBECONFIG)")
	command.Flags().StringVar(&f.context, "context", "", "the `NAME` of the kubeconfig's context to use")
}

// resolve returns a cluster directory, kubeconfig files, or both. Flags beat the environment.
// kubectl's default file counts only with --context: its current context may be any cluster.
func (f *apiFlags) resolve() (dir string, kubeconfigs []string, err error) {
	listed := client.ListedKubeconfigs()
	switch dir := cmp.Or(f.dir, os.Getenv("IMGBUILD_CLUSTER")); {
	case f.kubeconfig != "":
		return f.dir, []string{f.kubeconfig}, nil
	case f.context == "" && dir != "":
		return dir, nil, nil
	case len(listed) > 0:
		return f.dir, listed, nil
	case f.context != "":
		home, err := os.UserHomeDir()
		return f.dir, []string{filepath.Join(home, ".kube", "config")}, err
	}
	return "", nil, usageErrorf("no cluster is named: give --cluster DIR or --kubeconfig FILE, or set IMGBUILD_CLUSTER or KUBECONFIG")
}

// connection is a cluster, and how it was named.
type connection struct {
	api *client.API
	// directory is nil, and dir empty, for kubeconfig files alone.
	directory   *clusterdir.Cluster
	dir         string
	kubeconfigs []string
}

func (f *apiFlags) connect() (c connection, err error) {
	if c.dir, c.kubeconfigs, err = f.resolve(); err != nil {
		return c, err
	}
	if c.dir == "" {
		c.api, err = client.Connect(c.kubeconfigs, f.context)
		return c, err
	}
	if c.directory, err = clusterdir.Open(c.dir); err != nil {
		return c, err
	}
	if c.kubeconfigs == nil {
		c.api, err = c.directory.API()
	} else {
		c.api, err = c.directory.APIWith(c.kubeconfigs, f.context)
	}
	return c, err
}

func (c connection) admin(command *cobra.Command) *admin.Fleet {
	return admin.New(c.api, c.directory, command.ErrOrStderr())
}

func (f *apiFlags) connectAPI() (api *client.API, dir string, err error) {
	c, err := f.connect()
	return c.api, c.dir, err
}
