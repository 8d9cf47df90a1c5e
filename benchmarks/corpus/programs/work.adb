--  Exceptions, containers and tasks. Judging adds faults that arrive as signals, and an aborted loop.
with Ada.Command_Line, Ada.Containers.Indefinite_Ordered_Sets, GNAT.Regpat, GNAT.SHA256;
with Ada.Exceptions; use Ada.Exceptions;
with Ada.Strings.Unbounded; use Ada.Strings.Unbounded;
with Ada.Text_IO; use Ada.Text_IO;
with Ada.Exceptions.Traceback;

procedure Work is
   package Sets is new Ada.Containers.Indefinite_Ordered_Sets (String);
   Judging : constant Boolean := Ada.Command_Line.Argument (1) = "judge";
   Words : Sets.Set;
   Text : Unbounded_String;

   function Endless (N : Integer) return Integer is (if N < 0 then 0 else Endless (N + 1) + 1);

   procedure Fail_At (Depth : Natural) is
      Held : constant Unbounded_String := Text & "held";
   begin
      if Depth = 0 then
         raise Program_Error with Length (Held)'Image;
      end if;
      Fail_At (Depth - 1);
   end Fail_At;

   task Worker is
      entry Overflow;
   end Worker;
   task body Worker is
   begin
      select
         accept Overflow do
            Put_Line (Endless (0)'Image);
         end Overflow;
      or
         terminate;
      end select;
   end Worker;
begin
   for I in 1 .. (if Judging then 3000 else 2000) loop
      Words.Include (Float'Image (Float (I mod 977) / 7.0));
      Append (Text, I'Image);
      begin
         Fail_At (I mod 4);
      exception
         when Error : Program_Error =>
            if I mod 997 = 0 then
               Put_Line (Exception_Message (Error) & Traceback.Tracebacks (Error)'Length'Image);
            end if;
      end;
   end loop;
   Put_Line (Words.Length'Image & " " & GNAT.SHA256.Digest (To_String (Text)));
   if not Judging then
      return;
   end if;

   begin
      Worker.Overflow;
   exception
      when Error : Storage_Error => Put_Line (Exception_Name (Error));
   end;
   begin
      Put_Line (Integer'Image (Integer'Value ("twelve")));
   exception
      when Error : Constraint_Error => Put_Line (Exception_Message (Error) & Traceback.Tracebacks (Error)'Length'Image);
   end;
   select
      delay 0.05;
      Put_Line ("aborted " & Boolean'Image (GNAT.Regpat.Match ("1(2|3)+4", To_String (Text))));
   then abort
      loop
         delay 0.01;
      end loop;
   end select;
end Work;
