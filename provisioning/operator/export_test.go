package operator

import "context"

// Listen reads Options.Interruptions once, as a manager has it done beside the rounds.
func (o *Operator) Listen(ctx context.Context) error { return o.notices.listen(ctx, newSignal()) }
