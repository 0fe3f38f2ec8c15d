package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/internal/cluster/admin"
)

func newClusterStatusCommand() *cobra.Command {
	var flags fleetFlags
	var dirs []string
	command := &cobra.Command{
		Use:   "status [DIR...]",
		Short: "Show nodes, control planes, backups, certificates and waiting machines",
		Long: "Show nodes, control planes, etcd, backups, certificates and waiting machines.\n" +
			"While the API is down it shows what the control planes say. It fails only if neither can be read.\n" +
			"With DIRs, or with several --cluster flags, it asks all those clusters at once and prints a line for each.",
		Example: "  imgbuild cluster status --cluster lab\n  imgbuild cluster status sites/*",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 || len(dirs) > 1 {
				return showSites(command, flags, slices.Concat(dirs, args))
			}
			flags.dir = cmp.Or(dirs...)
			return showStatus(command, flags)
		},
	}
	command.Flags().StringArrayVar(&dirs, "cluster", nil, "a cluster's `DIR` (repeatable; default $IMGBUILD_CLUSTER)")
	_ = command.MarkFlagDirname("cluster")
	flags.addKubeconfig(command)
	command.Flags().BoolVar(&flags.asJSON, "json", false, "print the result as JSON")
	return command
}

func showStatus(command *cobra.Command, flags fleetFlags) error {
	running, err := flags.open(command)
	if err != nil {
		return err
	}
	status := running.Status(command.Context())
	if err := command.Context().Err(); err != nil {
		return err
	}
	if flags.asJSON {
		err = printJSON(command, status)
	} else {
		err = printStatus(command, status)
	}
	if !status.Answers() {
		return errors.New(status.APIProblem)
	}
	return err
}

func printStatus(command *cobra.Command, status admin.Status) error {
	out := command.OutOrStdout()
	fmt.Fprintf(out, "API server %s: %s\n", status.Server, apiState(status))
	var err error
	for _, rows := range [][][]string{nodeRows(status), controlPlaneRows(status), backupRows(status), certificateRows(status), fleetKeyRows(status), userRows(status)} {
		if len(rows) > 1 {
			fmt.Fprintln(out)
			err = cmp.Or(err, printTable(out, rows))
		}
	}
	if status.APIProblem == "" {
		fmt.Fprintf(out, "\nWaiting machines: %d\n", len(status.Waiting))
	}
	if len(status.Waiting) > 0 {
		err = cmp.Or(err, printMachines(out, status.Waiting))
	}
	problems := status.Problems
	if status.APIProblem != "" {
		problems = append([]string{status.APIProblem}, problems...)
	}
	if len(problems) > 0 {
		fmt.Fprintf(out, "\nProblems:\n  %s\n", strings.Join(problems, "\n  "))
	}
	printNotes(command, status.Notes)
	return err
}

func apiState(status admin.Status) string {
	switch {
	case status.APIProblem == "":
		return "up"
	case status.APIStatus == http.StatusUnauthorized || status.APIStatus == http.StatusForbidden:
		return fmt.Sprintf("up, access denied (status %d)", status.APIStatus)
	case status.APIStatus != 0:
		return fmt.Sprintf("failing (status %d)", status.APIStatus)
	}
	return "no answer"
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func nodeRows(status admin.Status) [][]string {
	rows := [][]string{{"NODE", "STATE", "ROLE", "ADDRESS", "KUBELET", "IMAGE", "SETTINGS"}}
	for _, n := range status.Nodes {
		state := either(n.Ready, "Ready", "NotReady") + either(n.Cordoned, ",cordoned", "")
		rows = append(rows, []string{n.Name, state, string(n.Role), n.Address, n.KubeletVersion, n.ImageVersion, string(n.Settings)})
	}
	return rows
}

func controlPlaneRows(status admin.Status) [][]string {
	rows := [][]string{{"CONTROL-PLANE", "ADDRESS", "PHASE", "ETCD", "API", "ENDPOINT"}}
	standing := func(m memberapi.EtcdMember) string {
		return either(m.Leader, "leader", either(m.Learner, "learner", "member"))
	}
	etcd := map[string]string{}
	for _, member := range status.Etcd {
		etcd[member.Name] = standing(member)
	}
	for _, c := range status.ControlPlanes {
		rows = append(rows, []string{c.Name, c.Address, cmp.Or(string(c.Phase), either(c.Refused, "refused", "unreachable")), etcd[c.Name],
			either(c.Serving, "serving", ""), either(c.HoldsEndpoint, "holds", "")})
	}
	for _, member := range status.Etcd {
		if member.Name == "" {
			rows = append(rows, []string{"", member.PeerURL, "unstarted", standing(member), "", ""})
		}
	}
	return rows
}

const timeInTable = "2006-01-02T15:04Z"

func backupRows(status admin.Status) [][]string {
	rows := [][]string{{"BACKUP-OF", "LAST-GOOD", "SIZE", "COPIES", "NEXT"}}
	for _, b := range status.Backups {
		rows = append(rows, []string{b.Node, either(b.Name == "", "none", b.Time.Format(timeInTable)), either(b.Name == "", "", sizeInTable(b.Size)),
			strings.Join(b.Copies, ","), b.Due.UTC().Format(timeInTable)})
	}
	return rows
}

func sizeInTable(size int64) string {
	return strings.ReplaceAll(humanize.IBytes(uint64(size)), " ", "")
}

// certificateRows shows only the certificate of each control plane that expires first. The JSON has all.
func certificateRows(status admin.Status) [][]string {
	rows := [][]string{{"CERTIFICATE", "EXPIRES", "DAYS-LEFT"}}
	add := func(name string, expires time.Time) {
		rows = append(rows, []string{name, expires.Format(time.DateOnly), strconv.Itoa(int(time.Until(expires).Hours() / 24))})
	}
	for _, certificate := range status.Certificates {
		add(certificate.Name, certificate.Expires)
	}
	for _, c := range status.ControlPlanes {
		if len(c.Certificates) > 0 {
			first := slices.MinFunc(c.Certificates, func(a, b memberapi.Certificate) int { return a.Expires.Compare(b.Expires) })
			add(fmt.Sprintf("%s: %s (first of %d to expire)", c.Name, first.Name, len(c.Certificates)), first.Expires)
		}
	}
	return rows
}

func fleetKeyRows(status admin.Status) [][]string {
	rows := [][]string{{"FLEET-KEY", "STATE", "MACHINES"}}
	for _, key := range status.FleetKeys {
		rows = append(rows, []string{admin.Short(key.ID), either(key.Revoked, "revoked", "good"), strconv.Itoa(key.Machines)})
	}
	return rows
}

func userRows(status admin.Status) [][]string {
	rows := [][]string{{"USER", "ROLE", "EXPIRES"}}
	for _, credential := range status.Users {
		rows = append(rows, []string{credential.Name, credential.Role, credential.Expires.Format("2006-01-02 15:04 MST")})
	}
	return rows
}
