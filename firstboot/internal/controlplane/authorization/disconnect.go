package authorization

import (
	"context"
	"fmt"
	"net"

	"imgbuild/internal/sys/command"
)

// Disconnect closes the connections that other machines and pods have to the API server's port.
// Nothing tells which of them belongs to a credential. Clients connect again at once, which
// costs much less than a restart. The control plane's own programs keep their connections.
func Disconnect(ctx context.Context, port uint16) error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	filter := fmt.Sprintf("sport = :%d", port)
	for _, address := range own {
		network, ok := address.(*net.IPNet)
		switch {
		case !ok:
		case network.IP.To4() != nil:
			filter += " and not dst " + network.IP.String()
		default:
			filter += " and not dst [" + network.IP.String() + "]"
		}
	}
	return command.Run(ctx, "ss", "--kill", "--tcp", "--numeric", "state", "established", filter)
}
